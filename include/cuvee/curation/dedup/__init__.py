"""MinHash signatures, and the index in which duplicates are found."""
