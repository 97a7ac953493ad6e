"""Cuvee: a build system for LLM training data."""

__version__ = "0.1.0"

__path__.append(f"{__path__[0]}/old_paths")
