"""The outputs beside the Megatron shards, which `select` plans and `assemble` writes."""
