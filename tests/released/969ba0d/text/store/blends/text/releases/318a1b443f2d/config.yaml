tokenizer: ../tokenizer
curation:
- where:
    score:
      min: 1
- gopher_quality
- gopher_repetition
- c4
- fineweb
- redact
- &id001
  decontaminate:
    path: exam.jsonl
    field: question
dedup: near
holdout:
  valid: 0.15
  test: 0.1
outputs:
  megatron:
    shard_size: 4kB
sources:
- name: web
  path: web
  weight: 3
- path: notes.parquet
  weight: 1
  max_samples: 30
  curation:
  - *id001
