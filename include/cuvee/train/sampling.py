"""Which samples each rank takes, and when."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from torch.utils.data import DistributedSampler

from cuvee.core.shuffling import shuffled


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int


@dataclass(frozen=True)
class StageRequest:
    """An endless series of samples, the same for any number of ranks."""

    size: int
    seed: int | None = None
    """With a seed, each pass is shuffled anew."""
    strided: bool = False
    """A rank takes every n-th sample of a global batch, and not a micro batch in turn."""

    def at(self, position: int) -> int:
        epoch, number = divmod(position, self.size)
        return number if self.seed is None else int(_shuffled(self.size, self.seed, epoch)[number])


_shuffled = lru_cache(maxsize=2)(shuffled)


class _Sampler(DistributedSampler):  # type: ignore[misc]
    """Yields whole micro batches. Its base class tells Lightning not to divide them again."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__([], ranks.count, ranks.rank, shuffle=False)


class TrainingSampler(_Sampler):
    """An epoch is the global batches that cover one pass. Each goes on where the last ended."""

    def __init__(
        self,
        order: StageRequest,
        position: Callable[[], int],
        micro: int,
        whole: int,
        ranks: Ranks,
        under_trainer: bool,
    ) -> None:
        super().__init__(ranks)
        self._order, self._position, self._micro, self._whole = order, position, micro, whole
        self._under_trainer = under_trainer

    def _steps(self) -> int:
        """A trainer ends a resumed epoch by its own count. Others get the rest of the pass."""
        size = self._order.size
        left = size if self._under_trainer else size - self._position() % size
        return -(-left // self._whole)

    def __iter__(self) -> Iterator[list[int]]:
        order, micro, position = self._order, self._micro, self._position()
        for first in range(position, position + self._steps() * self._whole, self._whole):
            batch = range(first, first + self._whole)
            if order.strided:
                own = batch[self.rank :: self.num_replicas]
                shares = [own[start : start + micro] for start in range(0, len(own), micro)]
            else:
                starts = range(self.rank * micro, len(batch), self.num_replicas * micro)
                shares = [batch[start : start + micro] for start in starts]
            yield from ([order.at(one) for one in share] for share in shares)

    def __len__(self) -> int:
        return self._steps() * self._whole // (self._micro * int(self.num_replicas))


class EvaluationSampler(_Sampler):
    def __init__(self, size: int, micro: int, ranks: Ranks, keeps_partial: bool) -> None:
        super().__init__(ranks)
        block = micro * ranks.count
        self._micro, self._starts = micro, range(ranks.rank * micro, size - size % block, block)
        rest = range(size - size % block, size)
        self._last: list[list[int]] = []
        if keeps_partial and rest:
            self._last = [list(rest[ranks.rank :: ranks.count])]
        elif size < block:
            # Repeating a few samples beats not validating at all.
            self._last = [[(ranks.rank * micro + number) % size for number in range(micro)]]

    def __iter__(self) -> Iterator[list[int]]:
        yield from (list(range(start, start + self._micro)) for start in self._starts)
        yield from self._last

    def __len__(self) -> int:
        return len(self._starts) + len(self._last)
