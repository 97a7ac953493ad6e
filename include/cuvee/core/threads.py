"""Hides the latency of many small requests."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
_PATIENCE_SECONDS = 0.02


def read_ahead(
    function: Callable[[A], B], items: Iterable[A], threads: int = 8
) -> Generator[B, None, None]:
    """`map` on threads: in order, and never more than `threads` results ahead."""
    waiting: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) == threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def map_hiding_waits(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`read_ahead`, from when the calls turn out to wait more than they work.

    On small files that are in memory, threads cost several times what the reading does.
    """
    remaining, waited, worked = iter(items), 0.0, 0.0
    for item in remaining:
        wall, cpu = time.perf_counter(), time.thread_time()
        result = function(item)
        cpu = time.thread_time() - cpu
        waited, worked = waited + time.perf_counter() - wall - cpu, worked + cpu
        yield result
        if waited > 2 * worked + _PATIENCE_SECONDS:
            yield from read_ahead(function, remaining)
