"""The Hugging Face Hub.

`listing` turns an `hf_dataset` into files at one commit, and `location` reads them. Below those,
`download` copies bytes into the store, from `hf_cache` or else by `transfer`, and every request
goes through `client`.
"""
