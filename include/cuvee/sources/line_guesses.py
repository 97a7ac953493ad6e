"""Guesses the records of a text file or a table from its lines, so that they take almost no room.

Each record carries its offset and line number, which the file does not hold. For short rows these
cost more than the compressed text does, but they follow from where the lines end.

A guess is part of the stored form: to change it, give `copies.py` a new name for that form.
"""

import re
from dataclasses import dataclass
from itertools import accumulate, count

import msgspec

from cuvee.sources.readers.jsonl import LINE, OFFSET

_POSITION = f'"{OFFSET}":%d,"{LINE}":%d'.encode()
_ANY_POSITION = re.compile(_POSITION.replace(b"%d", rb"(\d+)"))
_ESCAPES = [(b"\\", b"\\\\"), (b'"', b'\\"'), (b"\t", b"\\t")]
# Longer records are small beside their text anyway, and may have many lines each.
_LONGEST_AVERAGE_RECORD = 400


@dataclass(frozen=True)
class LineGuesser:
    """A `Guesser` that takes each line for one record, with the line in this column."""

    column: str

    def clue(self, frame: bytes, base: bytes, base_start: int) -> int:
        """The number of the line in which `base` starts, or 0 if a guess would not help."""
        found = _ANY_POSITION.search(frame)
        if found is None or len(frame) > _LONGEST_AVERAGE_RECORD * frame.count(b"\n"):
            return 0
        offset, line = map(int, found.groups())
        if not base_start <= offset <= base_start + len(base):
            return 0
        return max(line - len(base[: offset - base_start].splitlines()), 0)

    def guess(self, base: bytes, base_start: int, clue: int) -> bytes:
        """A record for each line of `base` that is not empty."""
        escaped = base
        for character, escape in _ESCAPES:
            escaped = escaped.replace(character, escape)
        name = msgspec.json.encode(self.column).replace(b"%", b"%%")
        template = b"{" + name + b':"%s",' + _POSITION + b"}\n"
        offsets = accumulate(map(len, base.splitlines(keepends=True)), initial=base_start)
        rows = zip(escaped.splitlines(), offsets, count(clue), strict=False)
        return b"".join([template % row for row in rows if row[0]])
