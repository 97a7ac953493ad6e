"""Globs, for locations that have no globbing of their own."""

import re
from collections.abc import Callable

_WILDCARD = re.compile(r"[*?\[]")


def split_pattern(pattern: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the rest, which is empty if there is none."""
    wildcard = _WILDCARD.search(pattern)
    if wildcard is None:
        return pattern.rstrip("/"), ""
    slash = pattern.rfind("/", 0, wildcard.start())
    if slash < 0:
        return "", pattern
    return pattern[:slash], pattern[slash + 1 :]


def matcher(pattern: str) -> Callable[[str], bool]:
    """A test of whether a relative name matches a glob, or lies in a folder that does."""
    from fsspec.utils import glob_translate

    matches = re.compile(glob_translate(pattern.rstrip("/") or "**")).match

    def covers(name: str) -> bool:
        components = name.split("/")
        depths = range(len(components), 0, -1)
        return any(matches("/".join(components[:depth])) for depth in depths)

    return covers
