"""Fits whole sequences into packs of a given length."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.spec.shuffling import shuffled

# About this many tokens are packed together, which bounds the memory that packing takes.
WINDOW_TOKENS = 2**24
# A trainer that shuffles decodes a whole row group for each pack, so groups are small.
_GROUP_TOKENS = 2**18


@dataclass(frozen=True)
class Sequences:
    """Ids and their shifted masks, back to back."""

    ids: NDArray[Any]
    masks: NDArray[np.uint8]
    lengths: NDArray[Any]

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths.astype(np.int64)

    @staticmethod
    def joined(many: list["Sequences"]) -> "Sequences":
        columns = zip(*((one.ids, one.masks, one.lengths) for one in many), strict=True)
        return Sequences(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Packs:
    sequences: Sequences
    counts: NDArray[np.int64]
    """How many of the sequences each pack holds."""

    def columns(self) -> dict[str, tuple[NDArray[Any], NDArray[np.int64]]]:
        """What readers call each column, its values, and where each pack's begin and end."""
        firsts, starts = np.cumsum([0, *self.counts]), self.sequences.starts
        bounds = np.append(starts, len(self.sequences.ids))[firsts]
        within = starts - np.repeat(bounds[:-1], self.counts)
        return {
            "input_ids": (self.sequences.ids.astype(np.int32, copy=False), bounds),
            "loss_mask": (self.sequences.masks.view(np.int8), bounds),
            "seq_start_id": (within.astype(np.int32), firsts),
        }


@dataclass(frozen=True)
class Fitted:
    """For each sequence, its tokens that go into a pack and how many of them are trained."""

    lengths: NDArray[np.int64]
    trained: NDArray[np.int64]
    too_long: NDArray[np.bool_]


def fit(sequences: Sequences, length: int, truncate: bool) -> Fitted:
    """A sequence that is left out, being too long or having nothing to train on, has length 0."""
    starts, too_long = sequences.starts, sequences.lengths > length
    trained = np.zeros(len(starts), np.int64)
    # In stretches, because summing makes a copy with eight bytes for each token.
    for first in range(0, len(starts), 1024):
        rows = slice(first, first + 1024)
        masks = sequences.masks[starts[first] : starts[first] + sequences.lengths[rows].sum()]
        trained[rows] = np.add.reduceat(masks, starts[rows] - starts[first], dtype=np.int64)
    for row in np.flatnonzero(too_long):
        trained[row] = truncate * int(sequences.masks[starts[row] : starts[row] + length - 1].sum())
    return Fitted(np.where(trained, np.minimum(sequences.lengths, length), 0), trained, too_long)


def pack(sequences: Sequences, fitted: Fitted, length: int, *seed: object) -> Iterator[Packs]:
    """Every sequence that fits, once, a few packs at a time."""
    order = shuffled(len(fitted.lengths), "sequences", *seed)
    bins = _best_fit(order[fitted.lengths[order] > 0].tolist(), fitted.lengths.tolist(), length)
    # Or the packs that were opened last, and are the emptiest, would come last.
    bins = [bins[number] for number in shuffled(len(bins), "packs", *seed)]
    starts, step = sequences.starts, max(_GROUP_TOKENS // length, 1)
    for first in range(0, len(bins), step):
        rows = list(chain.from_iterable(bins[first : first + step]))
        lengths = fitted.lengths[rows]
        cuts = list(map(slice, starts[rows].tolist(), (starts[rows] + lengths).tolist()))
        ids, masks = (
            np.concatenate([values[cut] for cut in cuts])
            for values in (sequences.ids, sequences.masks)
        )
        masks[np.cumsum(lengths) - 1] = 0
        counts = np.array([len(one) for one in bins[first : first + step]])
        yield Packs(Sequences(ids, masks, lengths), counts)


def _best_fit(order: list[int], lengths: list[int], length: int) -> list[list[int]]:
    """Each sequence joins the fullest pack with room for it."""
    bins: list[list[int]] = []
    rooms: list[tuple[int, int]] = []
    for row in order:
        at = bisect_left(rooms, (lengths[row], 0))
        room, number = rooms.pop(at) if at < len(rooms) else (length, len(bins))
        if number == len(bins):
            bins.append([])
        bins[number].append(row)
        if room > lengths[row]:
            insort(rooms, (room - lengths[row], number))
    return bins
