"""MinHash signatures. `cuvee.selection.dedup` matches them."""
