"""Energon datasets, and the metadataset that blends them."""
