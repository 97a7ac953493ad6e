sample_type:
  __module__: cuvee.train.samples
  __class__: AudioSample
field_map:
  audio: wav
  caption: txt
