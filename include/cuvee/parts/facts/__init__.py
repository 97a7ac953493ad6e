"""The kinds of fact: `base` is their interface, and each other module has one or two kinds."""
