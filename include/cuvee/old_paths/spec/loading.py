"""Now `cuvee.config.blend_file`."""

from cuvee.config.blend_file import BlendFile, load_blend

__all__ = ["BlendFile", "load_blend"]
