"""The cache of facts about each part's rows, and the ledger that follows from them.

A fact is something computed about a row, such as a step's verdict or its tokens. In reading order:

- `build` takes a part through `pipeline`, a `batch` of rows at a time.
- `facts` says how each kind is measured, and what can change it.
- `cache` finds facts in `layers`, and adds a layer for those that had to be measured.
- `metadata` records what one recipe made of a part, and `folders` says where all of it lies.
- `reader` gives later stages a part's `ledger` and its bytes.
"""
