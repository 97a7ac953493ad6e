"""Reads plain text, as editors save it, into JSONL.

Each record carries the offset and line that it came from, which the JSONL reader gives back.
"""

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from cuvee.sources.readers.jsonl import ERROR, LINE, OFFSET
from cuvee.sources.readers.options import ReadOptions
from cuvee.spec.reasons import Dropped

Pieces = Callable[[], Iterator[bytes]]
PADDING = "\0\x1a"


class Lines:
    """A file's lines with their endings, keeping count of where it is."""

    def __init__(self, pieces: Iterator[bytes], longest: int) -> None:
        self._longest, self.offset, self.number = longest, 0, 0
        # Latin-1 makes a character of each byte. Any kind of newline ends a line.
        self._file = io.TextIOWrapper(io.BufferedReader(_Joined(pieces)), "latin-1", newline="")

    def __iter__(self) -> Iterator[str | None]:
        """None stands for a line that is too long, which is skipped without being held."""
        while line := self._file.readline(self._longest + 3):
            self.number, size, whole = self.number + 1, len(line), True
            while len(line) == self._longest + 3 and not line.endswith(("\n", "\r")):
                line, whole = self._file.readline(self._longest + 3), False
                size += len(line)
            self.offset += size
            text = line.encode("latin-1").decode(errors="surrogateescape")
            yield (text.removeprefix("\ufeff") if self.number == 1 else text) if whole else None


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(filter(None, self._pieces), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def text_records(pieces: Pieces, options: ReadOptions) -> Iterator[bytes]:
    """A document for each line, paragraph or file."""
    lines, unit = Lines(pieces(), options.longest), options.text_documents
    held: list[str] = []
    start, first_line, size, offset = 0, 0, 0, 0

    def document() -> bytes:
        if size > options.longest:
            return record(start, first_line, {ERROR: Dropped.RECORD_TOO_LARGE.value})
        text = "\n".join(held).rstrip("\n")
        return record(start, first_line, {options.columns[0]: text})

    for line in lines:
        text = None if line is None else line.rstrip("\r\n").strip(PADDING)
        is_blank = text is not None and not text.strip()
        if not is_blank or (first_line and unit == "file"):
            if not first_line:
                start, first_line = offset, lines.number
            size += options.longest + 1 if text is None else len(text) + bool(held)
            held += [text] if text is not None and size <= options.longest else []
        if first_line and (unit == "line" or (unit == "paragraph" and is_blank)):
            yield document()
            held, first_line, size = [], 0, 0
        offset = lines.offset
    if first_line:
        yield document()


def record(offset: int, line: int, values: dict[str, Any]) -> bytes:
    record = {**values, OFFSET: offset, LINE: line}
    try:
        return msgspec.json.encode(record) + b"\n"
    except UnicodeEncodeError:
        # Bytes that were not UTF-8 travel as escapes, and the row is dropped for them later.
        return json.dumps(record).encode() + b"\n"
