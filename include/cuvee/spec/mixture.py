"""What share of a blend each source is, and how often training passes over it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class SourceAmounts:
    """A source's training data, as built or as estimated."""

    weight: float
    budget: int | None
    tokens: int | None
    """None if it is not tokenized."""
    samples: int
    """After any join."""
    blending: dict[str, Any]

    @property
    def is_joined(self) -> bool:
        """It is then part of another source, and has no share of its own."""
        return "join" in self.blending

    @property
    def repetitions(self) -> float:
        return float(self.blending.get("repetitions", 1))

    @property
    def subset(self) -> range:
        """As written, so it may reach past the samples."""
        start, end = self.blending.get("subset", (0, "end"))
        return range(self._edge(start), self._edge(end))

    @property
    def drawn(self) -> int:
        """The samples that Energon draws from."""
        subset = self.subset
        return 0 if self.is_joined else max(min(subset.stop, self.samples) - subset.start, 0)

    def _edge(self, edge: int | str) -> int:
        if isinstance(edge, int):
            return edge
        return self.samples if edge == "end" else int(self.samples * float(edge[:-1]) / 100)


@dataclass(frozen=True)
class SourceShare:
    requested: float
    achieved: float
    epochs: float
    """Passes over the source while training on the budget, or else on the release's size."""


@dataclass(frozen=True)
class Mixture:
    sources: dict[str, SourceAmounts]

    @cached_property
    def unit(self) -> str:
        """What shares are shares of. Energon blends by sample."""
        by_sample = (
            one.tokens is None or one.blending.keys() & {"repetitions", "subset"}
            for one in self.sources.values()
        )
        return "samples" if any(by_sample) else "tokens"

    @cached_property
    def by_passes(self) -> bool:
        """Whether `repetitions` take the place of weights."""
        return any("repetitions" in one.blending for one in self.sources.values())

    @property
    def has_join(self) -> bool:
        return any(one.is_joined for one in self.sources.values())

    @cached_property
    def portions(self) -> dict[str, SourceShare]:
        sizes = {name: self._size(one) for name, one in self.sources.items()}
        weights = {name: self._weight(one) for name, one in self.sources.items()}
        all_sizes, all_weights = sum(sizes.values()) or 1, sum(weights.values()) or 1
        portions = {}
        for name, one in self.sources.items():
            requested, achieved = weights[name] / all_weights, sizes[name] / all_sizes
            if one.budget and one.tokens:
                epochs = one.budget / one.tokens
            elif self.by_passes:
                epochs = one.repetitions
            else:
                epochs = requested / achieved if achieved else 1
            portions[name] = SourceShare(requested, achieved, epochs)
        return portions

    def _size(self, source: SourceAmounts) -> int:
        return (source.tokens or 0) if self.unit == "tokens" else source.drawn

    def _weight(self, source: SourceAmounts) -> float:
        if self.by_passes:
            return source.drawn * source.repetitions
        return 0 if source.is_joined else source.weight
