# Captioned images from two WebDataset tars, and speech from Parquet, for Megatron Energon.
holdout: {valid: 0.01}
curation:
  - media: {min_width: 128, min_height: 128, max_seconds: 30}
dedup: exact
outputs:
  energon: {}
sources:
  - name: captions
    hf_dataset: pixparse/cc3m-wds
    files: [cc3m-train-0000.tar, cc3m-train-0001.tar]
    sample_type: CaptioningSample
    fields: {image: jpg, caption: txt}
    weight: 4
  - name: speech
    hf_dataset: openslr/librispeech_asr
    config: clean
    split: train.100
    max_samples: 2500
    sample_type: AudioSample
    fields: {audio: audio, caption: text}
    weight: 1
