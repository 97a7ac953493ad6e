"""Loss masks beside the shards."""
