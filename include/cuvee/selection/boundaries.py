"""Finds shard boundaries that follow content, so that a change moves only those beside it.

A few hundred rows in each shard's worth are candidates for beginning a shard, and each has a rank
from a hash. A run of rows that is too large for a shard is cut at its best candidate, and so on
within each side. Whether a candidate becomes a boundary then depends only on the rows near it.

Every rule and number here decides the bytes that a lock of format 2 gives.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cuvee.core.shuffling import mixed, salt_of

_CANDIDATES_PER_SHARD = 256
_FALLBACKS_PER_SHARD = 16
# A rank is 61 bits of a hash below these three, and lower is better. The start of a file has
# neither of the first two, because a changed file renames every shard that holds any of it.
_WITHIN_FILE = np.uint64(1 << 61)
_FALLBACK = np.uint64(1 << 62)
_NOT_A_PEAK = np.uint64(1 << 63)


class Point(NamedTuple):
    """A place between two rows, as the amounts that lie before it."""

    rows: int = 0
    size: int = 0
    tokens: int = 0

    def moved_by(self, other: "Point") -> "Point":
        """The place that lies this much further on."""
        return Point(self.rows + other.rows, self.size + other.size, self.tokens + other.tokens)


class Candidates(Struct):
    """The rows of one part that could begin a shard. They depend on no other part."""

    points: list[tuple[int, int, int]] = []
    """Each one's `Point`, from the start of the part. The part's first row is always among them."""
    ranks: list[int] = []
    end: Point = Point()
    """The place after the last row so far."""

    def add(
        self,
        hashes: NDArray[np.uint64],
        sizes: NDArray[np.int64],
        tokens: NDArray[np.int32],
        shard_size: int,
    ) -> None:
        """Take the part's next rows."""
        ends = self.end.size + np.cumsum(sizes, dtype=np.int64)
        starts = ends - sizes
        token_ends = self.end.tokens + np.cumsum(tokens, dtype=np.int64)

        # A row's chance goes by its size, so that short rows do not fill the memory.
        chances = sizes * (_CANDIDATES_PER_SHARD / shard_size)
        is_drawn = (hashes >> 11) / 2**53 < chances
        # Rows that are all alike may have none drawn, and must be cut all the same.
        step = max(shard_size // _FALLBACKS_PER_SHARD, 1)
        is_candidate = is_drawn | (starts // step != ends // step)
        is_candidate[0] |= self.end.rows == 0
        ranks = np.where(is_drawn, _WITHIN_FILE | (mixed(hashes) >> 3), _FALLBACK)

        rows = np.flatnonzero(is_candidate)
        columns = [self.end.rows + rows, starts[rows], token_ends[rows] - tokens[rows]]
        self.points += zip(*(column.tolist() for column in columns), strict=True)
        self.ranks += ranks[rows].tolist()
        self.end = Point(self.end.rows + len(sizes), int(ends[-1]), int(token_ends[-1]))


class BoundaryFinder:
    """Takes the candidates of a source's parts in order, and chooses among them."""

    def __init__(self, shard_size: int) -> None:
        self._shard_size = shard_size
        self._points: list[NDArray[np.int64]] = []
        self._ranks: list[NDArray[np.uint64]] = []
        self._file: str | None = None
        self.end = Point()
        """The place after the last row so far."""

    def add(self, file: str, candidates: Candidates) -> None:
        """Take the next part that has rows, which is from the file of this name."""
        ranks = np.array(candidates.ranks, np.uint64)
        if file != self._file:
            ranks[0] = salt_of(file) >> 3
        self._points.append(np.array(candidates.points, np.int64) + self.end)
        self._ranks.append(ranks)
        self._file = file
        self.end = self.end.moved_by(candidates.end)

    def shard_ends(self) -> list[Point]:
        """Where each shard ends. It has from 1/4 to 5/4 of the size, unless a row is too large."""
        points, ranks = np.concatenate(self._points), np.concatenate(self._ranks)
        places = np.ascontiguousarray(points[:, 1])
        least = (self._shard_size + 3) // 4
        most = self._shard_size + least
        # Peaks lie far enough apart for all to be boundaries. Were one boundary to rule out another
        # that is too near, which in turn had ruled out a third, a change could travel far.
        ranks = np.where(_peaks(places, ranks, least), ranks, ranks | _NOT_A_PEAK)

        chosen, spans = [], [(0, self.end.size)]
        while spans:
            start, stop = spans.pop()
            first = int(np.searchsorted(places, start + least, side="left"))
            last = int(np.searchsorted(places, stop - least, side="right"))
            if stop - start > most and first < last:
                best = first + int(ranks[first:last].argmin())
                chosen.append(best)
                spans += [(start, int(places[best])), (int(places[best]), stop)]
        return [*(Point(*points[index].tolist()) for index in sorted(chosen)), self.end]


def _peaks(places: NDArray[np.int64], ranks: NDArray[np.uint64], reach: int) -> NDArray[np.bool_]:
    """Which candidates have no better one nearer than `reach`. Of equals, the first is better."""
    is_peak = np.ones(len(places), np.bool_)
    # The candidates that no later one has beaten yet, the best first.
    unbeaten: list[tuple[int, int, int]] = []
    for index, (place, rank) in enumerate(zip(places.tolist(), ranks.tolist(), strict=True)):
        while unbeaten and unbeaten[-1][0] > rank:
            _, beaten_place, beaten = unbeaten.pop()
            if place - beaten_place < reach:
                is_peak[beaten] = False
        if unbeaten and place - unbeaten[-1][1] < reach:
            is_peak[index] = False
        unbeaten.append((rank, place, index))
    return is_peak
