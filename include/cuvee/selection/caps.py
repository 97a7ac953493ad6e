"""What a source still needs before it reaches its budget or its `max_samples`."""

from dataclasses import dataclass
from math import inf

from cuvee.store.runs import Run

# A sample this large with no readable row stands for the whole source.
HOPELESS_ROWS = 100_000


@dataclass(frozen=True)
class Need:
    """Training tokens, and rows read. Either is infinite without its cap, and either suffices."""

    tokens: float = inf
    rows: float = inf

    @classmethod
    def up_to(cls, budget: int | None, max_rows: int | None) -> "Need":
        """The need of a source that has these caps, before any of it is read."""
        return cls(inf if budget is None else budget, inf if max_rows is None else max_rows)

    @property
    def is_met(self) -> bool:
        """Whether the source has reached its cut."""
        return self.tokens <= 0 or self.rows <= 0

    def after(self, *, tokens: float, rows: float) -> "Need":
        """What is left once this much more has been taken."""
        return Need(self.tokens - tokens, self.rows - rows)

    def takes_all(self, *, tokens: float, rows: float) -> bool:
        """Whether every one of the next rows is taken.

        With exactly the tokens needed, the last rows may be dropped ones that lie past the cut.
        """
        return tokens < self.tokens and rows <= self.rows


def need_of(run: Run, source: int) -> Need:
    """A source's share of the blend's budget, and its `max_samples`."""
    return Need.up_to(run.blend.budgets[source], run.blend.sources[source].max_samples)
