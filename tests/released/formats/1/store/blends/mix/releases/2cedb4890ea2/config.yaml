tokenizer: tokenizer
target_tokens: 1000
holdout:
  valid: 0.2
sources:
- path: web.jsonl
  weight: 3
- path: chat.jsonl
  content_field: messages
  weight: 1
