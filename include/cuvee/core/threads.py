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
    """Map a function over items on threads: in order, and at most `threads` results ahead."""
    waiting: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) == threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def map_hiding_waits(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Map a function over items, and switch to `read_ahead` if the calls mostly wait.

    On small files that are in memory, threads cost several times what the reading does.
    """
    remaining = iter(items)
    waited = 0.0
    worked = 0.0
    for item in remaining:
        wall_start = time.perf_counter()
        cpu_start = time.thread_time()
        result = function(item)
        cpu_seconds = time.thread_time() - cpu_start
        waited += time.perf_counter() - wall_start - cpu_seconds
        worked += cpu_seconds
        yield result
        if waited > 2 * worked + _PATIENCE_SECONDS:
            yield from read_ahead(function, remaining)
