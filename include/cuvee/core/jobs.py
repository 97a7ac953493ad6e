"""The unit of work of a mapped stage, and how it reports its progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


class ProgressCallback(Protocol):
    def __call__(self, size: int, tokens: int = 0, /) -> object:
        """Report more bytes, and perhaps tokens, as done."""


def no_progress(size: int, tokens: int = 0) -> None:
    """An `ProgressCallback` for work that no one is watching."""


@dataclass(frozen=True)
class Job:
    """A piece of a mapped step. Jobs may run in any order, at once, or twice."""

    work: Callable[[ProgressCallback], object]
    size: int
    prepare: Callable[[], object] | None = None
    """Loads what workers can share, and is called before they are forked."""
    subject: str = ""
    """The source and file, for logs and for the error if the job's process dies."""
