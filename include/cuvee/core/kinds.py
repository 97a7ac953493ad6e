"""A table of kinds. There is one for curation steps, one for locations and one for outputs.

A kind is a class in a module of its own, and a line in its table. A package outside Cuvee adds one
with an entry point instead. Tables hold names, so that reading a blend imports none of the classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any


@dataclass(frozen=True)
class Kinds:
    """The implementations of one interface, by name."""

    group: str
    """The entry point group in which other packages register theirs."""
    built_in: Mapping[str, str]
    """Each of Cuvee's own, as `module:attribute`."""

    @property
    def names(self) -> list[str]:
        """Cuvee's own in the table's order, and then those of other packages."""
        installed = sorted(_installed(self.group).keys() - self.built_in.keys())
        return [*self.built_in, *installed]

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in _installed(self.group)

    def load(self, name: str) -> Any:
        """Import a kind. No other package can replace one of Cuvee's own."""
        if name in self.built_in:
            return EntryPoint(name, self.built_in[name], self.group).load()
        return _installed(self.group)[name].load()


@cache
def _installed(group: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=group)}
