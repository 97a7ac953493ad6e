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
        """Whether it is the text of another source, and so has no share of its own."""
        return "join" in self.blending

    @property
    def repetitions(self) -> float:
        """How many times Energon passes over the source in an epoch."""
        return float(self.blending.get("repetitions", 1))

    @property
    def subset(self) -> range:
        """The numbers of the samples that the blend asks for, which may reach past the last."""
        start, end = self.blending.get("subset", (0, "end"))
        return range(self._edge(start), self._edge(end))

    @property
    def drawn(self) -> int:
        """How many samples Energon draws from."""
        if self.is_joined:
            return 0
        subset = self.subset
        stop = min(subset.stop, self.samples)
        return max(stop - subset.start, 0)

    def _edge(self, edge: int | str) -> int:
        """Turn one end of a `subset` into a sample's number."""
        if isinstance(edge, int):
            return edge
        if edge == "end":
            return self.samples
        percentage = float(edge[:-1])
        return int(self.samples * percentage / 100)


@dataclass(frozen=True)
class SourceShare:
    """The share of a blend that a source's weight asks for, and the share that its data is."""

    requested: float
    achieved: float
    epochs: float
    """Passes over the source while training on the budget, or else on the release's size."""


@dataclass(frozen=True)
class Mixture:
    """The sources of a blend, by name, seen against each other."""

    sources: dict[str, SourceAmounts]

    @cached_property
    def unit(self) -> str:
        """What the shares count: `tokens`, or `samples` where Energon blends by sample."""
        for source in self.sources.values():
            is_tokenized = source.tokens is not None
            if not is_tokenized or "repetitions" in source.blending or "subset" in source.blending:
                return "samples"
        return "tokens"

    @cached_property
    def by_passes(self) -> bool:
        """Whether `repetitions` take the place of weights."""
        return any("repetitions" in one.blending for one in self.sources.values())

    @property
    def has_join(self) -> bool:
        """Whether any source is joined to another."""
        return any(one.is_joined for one in self.sources.values())

    @cached_property
    def portions(self) -> dict[str, SourceShare]:
        """Each source's shares and epochs, by name."""
        sizes = {name: self._size(one) for name, one in self.sources.items()}
        weights = {name: self._weight(one) for name, one in self.sources.items()}
        total_size = sum(sizes.values()) or 1
        total_weight = sum(weights.values()) or 1
        portions = {}
        for name, source in self.sources.items():
            requested = weights[name] / total_weight
            achieved = sizes[name] / total_size
            if source.budget and source.tokens:
                epochs = source.budget / source.tokens
            elif self.by_passes:
                epochs = source.repetitions
            elif achieved:
                epochs = requested / achieved
            else:
                epochs = 1
            portions[name] = SourceShare(requested, achieved, epochs)
        return portions

    def _size(self, source: SourceAmounts) -> int:
        if self.unit == "tokens":
            return source.tokens or 0
        return source.drawn

    def _weight(self, source: SourceAmounts) -> float:
        if self.by_passes:
            return source.drawn * source.repetitions
        return 0 if source.is_joined else source.weight
