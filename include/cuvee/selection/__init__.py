"""The decisions that span parts: duplicates, the holdout, the caps and the shards' layout."""
