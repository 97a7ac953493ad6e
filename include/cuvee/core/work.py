"""Measures what a run costs: CPU time, and the rows that it computes rather than finds cached.

These figures are reported in a build's result. They never enter a manifest or an id.
"""

import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct, field


class Work(Struct):
    """What a run computed. A row that several filters looked at counts once."""

    tokenized_rows: int = 0
    filtered_rows: int = 0
    scored_rows: int = 0

    def add(self, other: "Work") -> None:
        """Increase these counts by those of `other`."""
        self.tokenized_rows += other.tokenized_rows
        self.filtered_rows += other.filtered_rows
        self.scored_rows += other.scored_rows


# What is being counted, and a lock for the helper threads that inherit it.
_current: "ContextVar[tuple[Work, threading.Lock] | None]" = ContextVar("work", default=None)


@contextmanager
def counting_work() -> Iterator[Work]:
    """Collect what this thread computes within the block, apart from any block within it.

    What it hands to the threads of `cuvee.core.threads` is included.
    """
    work = Work()
    token = _current.set((work, threading.Lock()))
    try:
        yield work
    finally:
        _current.reset(token)


def count_work(work: Work) -> None:
    """Report rows as computed, to whoever is counting."""
    if current := _current.get():
        total, lock = current
        with lock:
            total.add(work)


class Cost(Struct):
    """What one job or one task spent."""

    work: Work = field(default_factory=Work)
    cpu_seconds: float = 0.0
    jobs: int = 0
    """How many jobs it gave to a pool of workers."""
    largest_job_cpu_seconds: float = 0.0

    def add_job(self, job: "Cost") -> None:
        """Include a job that has ended, in this process or in a worker."""
        self.work.add(job.work)
        self.cpu_seconds += job.cpu_seconds
        self.jobs += 1
        self.largest_job_cpu_seconds = max(self.largest_job_cpu_seconds, job.cpu_seconds)


@contextmanager
def measuring(cost: Cost) -> Iterator[None]:
    """Record in a new `cost` the block's work and CPU time, even if the block fails.

    The time is the whole process's, so that it covers the threads of native libraries, and it
    includes child processes that end within the block. So it replaces the running total that
    `add_job` keeps, and it also counts whatever else the process is doing meanwhile.
    """
    before = _cpu_seconds()
    with counting_work() as work:
        try:
            yield
        finally:
            cost.work.add(work)
            cost.cpu_seconds = _cpu_seconds() - before


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
