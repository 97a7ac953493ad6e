"""Counts the rows that a run computes, as opposed to those that it finds in the cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct


class Work(Struct):
    """What a run computed. A row that several filters looked at counts once."""

    tokenized_rows: int = 0
    filtered_rows: int = 0
    scored_rows: int = 0

    def add(self, other: "Work") -> None:
        self.tokenized_rows += other.tokenized_rows
        self.filtered_rows += other.filtered_rows
        self.scored_rows += other.scored_rows


_current: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def counting_work() -> Iterator[Work]:
    """Collect what this thread computes within the block, apart from any block within it."""
    work = Work()
    token = _current.set(work)
    try:
        yield work
    finally:
        _current.reset(token)


def count_work(work: Work) -> None:
    """Report rows as computed, to whoever is counting."""
    total = _current.get()
    if total is not None:
        total.add(work)
