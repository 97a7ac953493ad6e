"""Feeds releases to trainers. This is the only package that imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuvee.train.energon import energon_loader
    from cuvee.train.fine_tuning import FineTuningDataModule
    from cuvee.train.pack_files import PackedSequenceSpecs
    from cuvee.train.pre_training import PreTrainingDataModule

__all__ = ["FineTuningDataModule", "PackedSequenceSpecs", "PreTrainingDataModule", "energon_loader"]

# Each name's module, and the extra that it needs.
_HOMES = {
    "FineTuningDataModule": ("fine_tuning", "train"),
    "PackedSequenceSpecs": ("pack_files", "train"),
    "PreTrainingDataModule": ("pre_training", "train"),
    "energon_loader": ("energon", "energon"),
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that each needs only its own extra."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extra = _HOMES[name]
    try:
        return getattr(import_module(f"{__name__}.{module}"), name)
    except ModuleNotFoundError as error:
        hint = f"install Cuvee's `{extra}` extra: `pip install '.[{extra}]'` in its checkout"
        raise ModuleNotFoundError(f"{name} needs {error.name}; {hint}", name=error.name) from None
