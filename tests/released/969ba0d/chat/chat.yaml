tokenizer: ../tokenizer
dedup: exact
holdout:
  valid: 0.2
outputs:
  packed:
    length: 128
    format:
    - parquet
    - npy
  jsonl: {}
sources:
- path: support.jsonl
  content_field: messages
- path: maths.csv
  content_field: messages
