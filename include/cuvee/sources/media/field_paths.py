"""Energon's way to name a value: `txt`, `json[a][0]`, or alternatives such as `jpg,png`."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_ACCESSOR = re.compile(r"\s*([^][]+?)\s*((?:\[[^][]+\])*)\s*")


@lru_cache
def alternatives(accessor: str) -> list[tuple[str, list[str]]]:
    """Each column to try, with the keys to follow within it. A column may have the whole name."""
    found = filter(None, map(_ACCESSOR.fullmatch, accessor.split(",")))
    parsed = [(one[1], re.findall(r"[^][]+", one[2])) for one in found]
    return parsed if (accessor, []) in parsed else [*parsed, (accessor, [])]


def columns_of(*accessors: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for one in accessors for name, _ in alternatives(one)))


def value_of(accessor: str, column: Callable[[str], Any]) -> Any:
    for name, steps in alternatives(accessor):
        value = column(name)
        for step in steps:
            if isinstance(value, list) and step.isdecimal():
                value = value[int(step)] if int(step) < len(value) else None
            else:
                value = value.get(step) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None
