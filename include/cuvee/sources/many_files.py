"""Samples a source of very many files, and opens only those that the sample reaches.

A sample grows in breadth and in depth. It first takes about one block from each of 100 files. From
there on, a sample of `n` files takes about `n / 100` blocks from each. Files are picked from the
listing, each with a chance in proportion to its size, so every row is as likely as any other.

As in `cuts`, a position runs from 0 to 1, and is the fraction of the source that is taken by then.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from cuvee.core.shuffling import salt_of
from cuvee.core.threads import read_ahead
from cuvee.sources import cuts
from cuvee.sources.cuts import Part, SplitInfo
from cuvee.spec.listing import SourceFile

A = TypeVar("A")
B = TypeVar("B")

# These three decide which rows a lock of format 2 gives.
MANY_FILES = 100
_FILES_PER_BLOCK_OF_DEPTH = 100
_PROBED_FILES = 8

_THREADS = 16
_RESULTS_PER_THREAD = 16


@dataclass(frozen=True)
class _Growth:
    """When a growing sample comes to a file, and to each depth within it. Sizes are of content."""

    total_size: int
    block_size: float

    def arrival(self, draw: float, size: int) -> float:
        """The position at which a file is picked, given its draw from 0 to 1."""
        files_before = draw * self.total_size / size
        size_of_each = self.block_size * max(files_before / _FILES_PER_BLOCK_OF_DEPTH, 1)
        # A file too small to give `size_of_each` makes up for it by being picked sooner.
        return min(files_before * size_of_each / self.total_size, draw)

    def deepening(self, fraction: float, size: int) -> float:
        """The position at which this fraction of a picked file is wanted."""
        wanted = fraction * size
        if wanted < self.block_size:
            return 0.0
        files = _FILES_PER_BLOCK_OF_DEPTH * wanted / self.block_size
        # A file so large that it is sure to be picked gives the same fraction as the source.
        return min(files * wanted / self.total_size, fraction)


def parts_in_picked_order(
    files: list[SourceFile],
    split_info: Callable[[SourceFile], SplitInfo],
    seed: int,
    files_at_once: int,
) -> Iterator[Part]:
    """The parts of a capped source of many files. Every prefix is an even sample.

    `split_info` is asked about a file only when the order is about to reach it. Files that must be
    fetched whole take turns, as they do in a source of few.
    """
    sizes = [max(cuts.content_size(file), 1) for file in files]
    # With the name, so that copies of a file are not picked together.
    draws = [salt_of(seed, file.identity, file.name) / 2**64 for file in files]

    @cache
    def info_of(index: int) -> SplitInfo:
        return split_info(files[index])

    # The first files to be picked stand for the source's blocks.
    ranged = [index for index, file in enumerate(files) if not cuts.is_listed_as_whole(file)]
    probed = heapq.nsmallest(_PROBED_FILES, ranged, key=lambda index: draws[index] / sizes[index])
    probes = dict(zip(probed, read_ahead(info_of, probed), strict=True))
    if 2 * sum(info.whole for info in probes.values()) > len(probes):
        # Most of its Parquet files cannot be read in place, so all of them take turns.
        ranged = [index for index in ranged if not cuts.has_footer(files[index])]
    growth = _Growth(
        total_size=sum(sizes[index] for index in ranged),
        block_size=max((sizes[index] / info.blocks for index, info in probes.items()), default=1),
    )
    whole = sorted(set(range(len(files))).difference(ranged))
    turns = cuts.turns_of(files, whole, seed, files_at_once)
    arrivals = [(start, index) for index, (start, _) in turns.items()]
    arrivals += [(growth.arrival(draws[index], sizes[index]), index) for index in ranged]
    arrivals.sort()

    infos = read_further_ahead(info_of, (index for _, index in arrivals))
    waiting: list[tuple[float, int, float, Part]] = []
    for arrival, index in arrivals:
        while waiting and waiting[0][0] < arrival:
            yield heapq.heappop(waiting)[-1]
        for blocks_before, part in cuts.sampled_parts(files[index], next(infos), seed):
            if index in turns:
                position = arrival + turns[index][1] * blocks_before / part.blocks
            else:
                position = max(arrival, growth.deepening(blocks_before / part.blocks, sizes[index]))
            heapq.heappush(waiting, (position, index, blocks_before, part))
    while waiting:
        yield heapq.heappop(waiting)[-1]


def read_further_ahead(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Map on threads as `read_ahead` does, but ahead by at most a sixteenth of what has been used.

    A small sample then opens no file that it does not need, and a large one hides their latency.
    """
    waiting: deque[Future[B]] = deque()
    used = 0
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            waiting.append(pool.submit(copy_context().run, function, item))
            if len(waiting) > min(used // _RESULTS_PER_THREAD, _THREADS - 1):
                yield waiting.popleft().result()
                used += 1
        while waiting:
            yield waiting.popleft().result()
