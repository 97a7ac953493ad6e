"""The unit of work of a mapped stage, and how it reports its progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


class ProgressCallback(Protocol):
    """What long work calls as it goes. The call may raise, to stop work that is not wanted now."""

    def __call__(self, size: int, tokens: int = 0, /) -> object:
        """Report more bytes, and perhaps tokens, as done."""


def no_progress(size: int, tokens: int = 0) -> None:
    """A `ProgressCallback` for work that no one is watching."""


@dataclass(frozen=True)
class Job:
    """What one worker does at a time in a mapped stage, such as tokenizing one part.

    Jobs may run in any order, at once, or twice.
    """

    work: Callable[[ProgressCallback], object]
    """Does the job, and leaves its results in the store. What it returns is ignored."""
    size: int
    """In bytes, for the progress bar and so that the largest jobs can start first."""
    prepare: Callable[[], object] | None = None
    """Loads what workers can share, and is called before they are forked."""
    subject: str = ""
    """The source and file, for logs and for the error if the job's process dies."""
