"""JSONL, as NeMo's fine-tuning reads it."""
