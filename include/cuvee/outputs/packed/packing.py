"""Fits whole sequences into packs of a given length."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.shuffling import shuffled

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

    def untrained_tails(self, token: int) -> NDArray[np.int64]:
        """Count the `token`s that end each sequence with no loss on them, as padding does."""
        is_padding = (self.ids == token) & (self.masks == 0)
        positions = np.arange(len(self.ids))
        last_other = np.maximum.reduceat(np.where(is_padding, -1, positions), self.starts)
        ends = self.starts + self.lengths
        tails: NDArray[np.int64] = np.minimum(ends - 1 - last_other, self.lengths)
        return tails

    @staticmethod
    def joined(many: list["Sequences"]) -> "Sequences":
        """Put several runs of sequences end to end."""
        columns = zip(*((one.ids, one.masks, one.lengths) for one in many), strict=True)
        return Sequences(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Packs:
    """A few packs: their sequences in order, and how those divide among them."""

    sequences: Sequences
    counts: NDArray[np.int64]
    """How many of the sequences each pack holds."""

    def columns(self) -> dict[str, tuple[NDArray[Any], NDArray[np.int64]]]:
        """Lay the packs out as readers expect: by column, its values and each pack's bounds."""
        firsts, starts = np.cumsum([0, *self.counts]), self.sequences.starts
        bounds = np.append(starts, len(self.sequences.ids))[firsts]
        within = starts - np.repeat(bounds[:-1], self.counts)
        return {
            "input_ids": (self.sequences.ids.astype(np.int32, copy=False), bounds),
            "loss_mask": (self.sequences.masks.view(np.int8), bounds),
            "seq_start_id": (within.astype(np.int32), firsts),
        }


@dataclass(frozen=True)
class Padding:
    """Aligns each sequence, so that context and sequence parallelism can divide it evenly.

    Readers feed a model all but a sequence's last token, so a padded sequence is one token longer
    than a multiple. They know padding as untrained end-of-sequence tokens.
    """

    multiple: int = 1
    eos_id: int = 0

    def longest_within(self, length: int) -> int:
        """The most tokens that a sequence can have, and still fit in `length` once padded."""
        return (length - 1) // self.multiple * self.multiple + 1

    def needed_by(self, lengths: NDArray[Any]) -> NDArray[np.int64]:
        """Count the tokens of padding that a sequence of each length needs."""
        return (1 - lengths.astype(np.int64)) % self.multiple

    def added_to(self, sequences: Sequences) -> Sequences:
        """Give the sequences with their padding."""
        needed = self.needed_by(sequences.lengths)
        if not needed.any():
            return sequences
        places = np.repeat(np.cumsum(sequences.lengths), needed)
        ids = np.insert(sequences.ids, places, self.eos_id)
        masks = np.insert(sequences.masks, places, 0)
        return Sequences(ids, masks, sequences.lengths + needed)


NO_PADDING = Padding()


@dataclass(frozen=True)
class Fitted:
    """For each sequence, its own tokens that go into a pack and how many of them are trained."""

    lengths: NDArray[np.int64]
    trained: NDArray[np.int64]
    too_long: NDArray[np.bool_]
    padding: Padding

    @property
    def padding_lengths(self) -> NDArray[np.int64]:
        return np.where(self.lengths > 0, self.padding.needed_by(self.lengths), 0)


def fit(sequences: Sequences, length: int, truncate: bool, padding: Padding = NO_PADDING) -> Fitted:
    """Decide how much of each sequence goes into packs of `length`.

    One that is left out, being too long or having nothing to train on, has length 0.
    """
    most = padding.longest_within(length)
    starts, too_long = sequences.starts, sequences.lengths > most
    trained = np.zeros(len(starts), np.int64)
    # A few rows at a time, because summing makes a copy with eight bytes for each token.
    for first in range(0, len(starts), 1024):
        rows = slice(first, first + 1024)
        masks = sequences.masks[starts[first] : starts[first] + sequences.lengths[rows].sum()]
        trained[rows] = np.add.reduceat(masks, starts[rows] - starts[first], dtype=np.int64)
    for row in np.flatnonzero(too_long):
        if truncate:
            # The last token that is kept has no next one to be trained on.
            trained[row] = sequences.masks[starts[row] : starts[row] + most - 1].sum()
        else:
            trained[row] = 0
    lengths = np.where(trained, np.minimum(sequences.lengths, most), 0)
    return Fitted(lengths, trained, too_long, padding)


def pack(sequences: Sequences, fitted: Fitted, length: int, *seed: object) -> Iterator[Packs]:
    """Shuffle and pack every sequence that fits, and give a row group's packs at a time."""
    order = shuffled(len(fitted.lengths), "sequences", *seed)
    sizes = fitted.lengths + fitted.padding_lengths
    bins = _best_fit(order[sizes[order] > 0].tolist(), sizes.tolist(), length)
    # Or the packs that were opened last, and are the emptiest, would come last.
    bins = [bins[number] for number in shuffled(len(bins), "packs", *seed)]
    starts, packs_in_group = sequences.starts, max(_GROUP_TOKENS // length, 1)
    for first in range(0, len(bins), packs_in_group):
        group = bins[first : first + packs_in_group]
        rows = list(chain.from_iterable(group))
        lengths = fitted.lengths[rows]
        cuts = list(map(slice, starts[rows].tolist(), (starts[rows] + lengths).tolist()))
        ids = np.concatenate([sequences.ids[cut] for cut in cuts])
        masks = np.concatenate([sequences.masks[cut] for cut in cuts])
        masks[np.cumsum(lengths) - 1] = 0
        counts = np.array([len(one) for one in group])
        yield Packs(fitted.padding.added_to(Sequences(ids, masks, lengths)), counts)


def _best_fit(order: list[int], lengths: list[int], length: int) -> list[list[int]]:
    """Assign sequences to packs: each joins the fullest one with room for it."""
    bins: list[list[int]] = []
    # The free tokens and the number of each pack that has any, sorted.
    rooms: list[tuple[int, int]] = []
    for row in order:
        at = bisect_left(rooms, (lengths[row], 0))
        if at < len(rooms):
            room, number = rooms.pop(at)
        else:
            room, number = length, len(bins)
            bins.append([])
        bins[number].append(row)
        if room > lengths[row]:
            insort(rooms, (room - lengths[row], number))
    return bins
