"""A module for each file format, which turns its bytes into batches of rows."""
