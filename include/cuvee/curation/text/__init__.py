"""Words, sentences and n-grams, as the filters and MinHash see them."""
