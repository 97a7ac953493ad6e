"""Which samples each rank takes, and when."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from torch.utils.data import DistributedSampler

from cuvee.core.shuffling import shuffled


@dataclass(frozen=True)
class Ranks:
    """A process's number among those that see different data, and how many they are."""

    rank: int
    count: int


@dataclass(frozen=True)
class Order:
    """An endless series of samples, the same for any number of ranks."""

    size: int
    seed: int | None = None
    """With a seed, each pass is shuffled anew."""
    strided: bool = False
    """A rank takes every n-th sample of a global batch, and not a micro batch in turn."""

    def at(self, position: int) -> int:
        """The number of the sample that comes at this position."""
        epoch, number = divmod(position, self.size)
        if self.seed is None:
            return number
        return int(_shuffled(self.size, self.seed, epoch)[number])


_shuffled = lru_cache(maxsize=2)(shuffled)


class _Sampler(DistributedSampler):  # type: ignore[misc]
    """Yields whole micro batches. Its base class tells Lightning not to divide them again."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__([], ranks.count, ranks.rank, shuffle=False)


class TrainingSampler(_Sampler):
    """Yields a rank's training micro batches, from wherever `position` says that training is.

    An epoch is the global batches that cover one pass, and each goes on where the last ended.
    `micro` and `whole` are the sizes of a micro batch and of a global one.
    """

    def __init__(
        self,
        order: Order,
        position: Callable[[], int],
        micro: int,
        whole: int,
        ranks: Ranks,
        under_trainer: bool,
    ) -> None:
        super().__init__(ranks)
        self._order = order
        self._position = position
        self._micro = micro
        self._whole = whole
        self._under_trainer = under_trainer

    def _steps(self) -> int:
        """Count the global batches of this epoch.

        A trainer ends a resumed epoch by its own count. Other callers get the rest of the pass.
        """
        size = self._order.size
        left = size
        if not self._under_trainer:
            left -= self._position() % size
        return math.ceil(left / self._whole)

    def __iter__(self) -> Iterator[list[int]]:
        position = self._position()
        for step in range(self._steps()):
            first = position + step * self._whole
            for micro_batch in self._own_micro_batches(range(first, first + self._whole)):
                yield [self._order.at(one) for one in micro_batch]

    def _own_micro_batches(self, batch: range) -> list[range]:
        """Pick this rank's positions from those of a global batch."""
        micro = self._micro
        if self._order.strided:
            own = batch[self.rank :: self.num_replicas]
            return [own[start : start + micro] for start in range(0, len(own), micro)]
        starts = range(self.rank * micro, len(batch), self.num_replicas * micro)
        return [batch[start : start + micro] for start in starts]

    def __len__(self) -> int:
        return self._steps() * self._whole // (self._micro * int(self.num_replicas))


class EvaluationSampler(_Sampler):
    """Yields a rank's micro batches of a held-out split, in order, and as many for every rank.

    Samples that do not fill a micro batch on every rank are left out, unless `keeps_partial`.
    """

    def __init__(self, size: int, micro: int, ranks: Ranks, keeps_partial: bool) -> None:
        super().__init__(ranks)
        # A block is one micro batch for each rank.
        block = micro * ranks.count
        in_blocks = size - size % block
        self._micro = micro
        self._starts = range(ranks.rank * micro, in_blocks, block)
        rest = range(in_blocks, size)
        self._last: list[list[int]] = []
        if keeps_partial and rest:
            self._last = [list(rest[ranks.rank :: ranks.count])]
        elif size < block:
            # Repeating a few samples beats not validating at all.
            self._last = [[(ranks.rank * micro + number) % size for number in range(micro)]]

    def __iter__(self) -> Iterator[list[int]]:
        for start in self._starts:
            yield list(range(start, start + self._micro))
        yield from self._last

    def __len__(self) -> int:
        return len(self._starts) + len(self._last)
