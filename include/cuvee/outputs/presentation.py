"""What an output tells people, in the terminal and on a release's page."""

import json
from dataclasses import dataclass
from enum import IntEnum, auto


class Reader(IntEnum):
    """The library that a usage hint is for. Hints are shown in this order."""

    MEGATRON = auto()
    BRIDGE = auto()
    NEMO = auto()
    ENERGON = auto()
    OTHER = auto()
    CUVEE = auto()


@dataclass(frozen=True)
class Usage:
    """One way to train on a release, as text to paste."""

    title: str
    text: str
    is_python: bool = False
    reader: Reader = Reader.OTHER


@dataclass(frozen=True)
class Summary:
    """A table for a release's page. The first column holds names, and the others numbers."""

    title: str
    caption: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


def literal(text: str) -> str:
    """Quote a string as Python source."""
    return json.dumps(text, ensure_ascii=False)


def cuvee_train_usage(
    function: str, reference: str, store: str, *arguments: str, title: str = "In Python"
) -> Usage:
    """Show how to open a release with a function of `cuvee.train`."""
    listed = ", ".join([f'"{reference}"', f"store={literal(store)}", *arguments])
    text = f"import cuvee.train\ndata = cuvee.train.{function}({listed})"
    return Usage(title, text, is_python=True, reader=Reader.CUVEE)


def fine_tuning_usage(reference: str, store: str) -> Usage:
    """Show how to open a release's packs or JSONL with Cuvee's own data module."""
    return cuvee_train_usage("FineTuningDataModule.from_release", reference, store)
