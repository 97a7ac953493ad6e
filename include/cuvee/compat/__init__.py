"""Drop-in replacements for other tools, over the same stages as `cuvee build`."""
