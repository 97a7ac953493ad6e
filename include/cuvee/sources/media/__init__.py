"""Finds, loads and decodes the image, audio or video of a row."""
