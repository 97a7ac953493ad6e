tokenizer: null
outputs:
  energon: {}
sources:
- path: photos
  sample_type: CaptioningSample
  fields:
    image: file_name
    caption: text
- path: sounds.tar
  sample_type: AudioSample
  fields:
    audio: wav
    caption: txt
