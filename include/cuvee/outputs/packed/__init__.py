"""Packed sequences for fine-tuning."""
