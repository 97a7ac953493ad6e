"""Megatron's `.bin/.idx` shards."""
