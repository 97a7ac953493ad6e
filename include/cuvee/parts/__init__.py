"""The cache of facts about each part's rows, and the ledger that follows from them."""
