"""Finds the structure of JSON text with array operations, without parsing its values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cuvee.core.errors import damaged_file
from cuvee.core.units import MIB

# Parsers give up near 1,000 levels, at a point that varies with their caller. This does not.
DEEPEST = 500
_LARGEST_COUNTED = 8 * MIB
_NEWLINE, _SPACE, _QUOTE, _COMMA, _BACKSLASH, _BRACE = b'\n ",\\{'
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_MARK = _STEPS != 0
_IS_MARK[[_COMMA, _NEWLINE]] = True


@dataclass
class Scanner:
    """Carries its state from one piece of a text to the next."""

    depth: int = 0
    in_string: bool = False
    escaped: bool = False
    broken: bool = False
    """A string ran past the end of a line, so a quote is missing."""

    def scan(self, data: NDArray[np.uint8]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The brackets, commas and newlines outside strings, and the depth after each."""
        slashes = np.flatnonzero(data == _BACKSLASH)
        slashes = np.insert(slashes, 0, -1) if self.escaped else slashes
        # In a run of backslashes, every other one escapes what follows it.
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-3) > 1, slashes, -1))
        escaped = slashes[(slashes - run_starts) % 2 == 0] + 1
        quotes = np.setdiff1d(np.flatnonzero(data == _QUOTE), escaped, assume_unique=True)
        marks = np.flatnonzero(_IS_MARK.take(data))
        quoted = (np.searchsorted(quotes, marks) + self.in_string) % 2 == 1
        self.broken |= bool((data[marks[quoted]] == _NEWLINE).any())
        marks = marks[~quoted]
        depths = self.depth + np.cumsum(_STEPS[data[marks]], dtype=np.int64)
        self.depth = int(depths[-1]) if len(depths) else self.depth
        self.in_string ^= len(quotes) % 2 == 1
        self.escaped = bool(len(escaped) and escaped[-1] == len(data))
        return marks, depths


def is_too_deep(text: bytes) -> bool:
    scanner, data = Scanner(), np.frombuffer(text, np.uint8)
    pieces = (data[start : start + MIB] for start in range(0, len(data), MIB))
    return any(scanner.scan(piece)[1].max(initial=0) > DEEPEST for piece in pieces)


def too_deep_lines(chunk: bytes, starts: NDArray[np.int64], lines: list[bytes]) -> set[int]:
    """Only a line with many opening brackets needs a closer look, and few have that many."""
    suspects = np.flatnonzero(np.diff(starts, append=len(chunk)) > DEEPEST)
    if not len(suspects):
        return set()
    if len(chunk) <= _LARGEST_COUNTED:
        # `[` and `{` differ in one bit.
        opens = np.flatnonzero((np.frombuffer(chunk, np.uint8) | 0x20) == _BRACE)
        counts = np.diff(np.searchsorted(opens, starts), append=len(opens))
        suspects = np.flatnonzero(counts > DEEPEST)
    return {line for line in suspects.tolist() if is_too_deep(lines[line])}


def as_lines(pieces: Iterable[bytes], in_array: bool, origin: str) -> Iterator[bytes]:
    """Rewrite an array's elements, or a series of indented objects, as a line each.

    Only separators change, so every record stays at its offset and keeps its exact text.
    """
    scanner, level, position = Scanner(), int(in_array), 0
    for piece in pieces:
        data = np.frombuffer(piece, np.uint8).copy()
        marks, depths = scanner.scan(data)
        if scanner.broken or depths.min(initial=0) < 0:
            raise damaged_file(origin, f"its quotes or brackets do not match after byte {position}")
        found = data[marks]
        steps = _STEPS[found]
        data[marks[found == _NEWLINE]] = _SPACE
        between = (steps == 0) & (depths <= level)
        of_array = np.isin(found, list(b"[]")) & (depths - np.maximum(steps, 0) < level)
        data[marks[between | of_array]] = _NEWLINE
        # Indentation before a record becomes a blank line, so that the record starts its own.
        indents = marks[(steps > 0) & (depths == level + 1)] - 1
        indents = indents[indents >= 0]
        data[indents[np.isin(data[indents], list(b" \t\r"))]] = _NEWLINE
        position += len(data)
        yield data.tobytes()
    if scanner.depth or scanner.in_string:
        raise damaged_file(origin, "its last bracket or string is never closed")
