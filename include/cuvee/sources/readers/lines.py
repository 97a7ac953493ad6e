"""Reads a stream of bytes as lines of text, for the formats that are not JSON."""

import io
from collections.abc import Callable, Iterator

# Each call starts again at the first byte, because some formats take more than one pass.
ByteStream = Callable[[], Iterator[bytes]]
# What crashes and DOS editors leave around the text.
PADDING = "\0\x1a"


class Lines:
    """A file's lines with their endings, keeping count of where it is."""

    def __init__(self, chunks: Iterator[bytes], longest: int) -> None:
        self.offset = 0
        """The byte after the line that was last given."""
        self.number = 0
        """The number of that line, from 1."""
        # With room for a line ending, and one more byte to show that the line is too long.
        self._read_limit = longest + 3
        # Latin-1 makes a character of each byte. Any kind of newline ends a line.
        self._file = io.TextIOWrapper(io.BufferedReader(_Joined(chunks)), "latin-1", newline="")

    def __iter__(self) -> Iterator[str | None]:
        """None stands for a line that is too long, which is skipped without being held."""
        while line := self._file.readline(self._read_limit):
            self.number += 1
            self.offset += len(line)
            is_too_long = False
            while len(line) == self._read_limit and not line.endswith(("\n", "\r")):
                is_too_long = True
                line = self._file.readline(self._read_limit)
                self.offset += len(line)
            if is_too_long:
                yield None
                continue
            text = line.encode("latin-1").decode(errors="surrogateescape")
            yield text.removeprefix("\ufeff") if self.number == 1 else text


class _Joined(io.RawIOBase):
    """Chunks of bytes as one file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        # An empty chunk would pass for the end of the file.
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if not self._rest:
            self._rest = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size
