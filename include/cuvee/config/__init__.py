"""Reads the files that people keep in version control: blends and their locks."""
