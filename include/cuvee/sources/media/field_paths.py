"""Energon's way to name a value: `txt`, `json[a][0]`, or alternatives such as `jpg,png`."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_FIELD_PATH = re.compile(r"\s*([^][]+?)\s*((?:\[[^][]+\])*)\s*")


@lru_cache
def alternatives(field_path: str) -> list[tuple[str, list[str]]]:
    """Each column to try, with the keys to follow within it. A column may have the whole name."""
    found = filter(None, map(_FIELD_PATH.fullmatch, field_path.split(",")))
    parsed = [(one[1], re.findall(r"[^][]+", one[2])) for one in found]
    return parsed if (field_path, []) in parsed else [*parsed, (field_path, [])]


def columns_of(*field_paths: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for one in field_paths for name, _ in alternatives(one)))


def value_of(field_path: str, column: Callable[[str], Any]) -> Any:
    for name, steps in alternatives(field_path):
        value = column(name)
        for step in steps:
            if isinstance(value, list) and step.isdecimal():
                value = value[int(step)] if int(step) < len(value) else None
            else:
                value = value.get(step) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None
