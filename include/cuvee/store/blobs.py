"""Bytes that can be read by range, wherever they lie."""

import io
from collections.abc import Iterable
from typing import Protocol

from cuvee.store import Store


class Blob(Protocol):
    """What a reader needs of a file: its size, and any range of its bytes."""

    @property
    def size(self) -> int: ...

    def read(self, start: int, end: int) -> bytes:
        """Read the bytes in `[start, end)`, cut only by the end of the blob."""


class StoredBlob:
    """An object of a store, as a `Blob`."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self.size = store.size(key)

    def read(self, start: int, end: int) -> bytes:
        if start >= self.size:
            return b""
        return self._store.read(self._key, start, min(end, self.size))


class Prefetched:
    """A blob of which some ranges are fetched at once, so that reads within them cost nothing."""

    def __init__(self, blob: Blob, ranges: Iterable[range] = ()) -> None:
        self.size = blob.size
        self._blob = blob
        self.fetch(ranges)

    def fetch(self, ranges: Iterable[range]) -> None:
        """Hold these ranges in place of any earlier ones, at the cost of one read for each."""
        self._held: list[tuple[int, bytes]] = []
        for wanted in ranges:
            self._held.append((wanted.start, self._blob.read(wanted.start, wanted.stop)))

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        for held_start, data in self._held:
            if held_start <= start and end <= held_start + len(data):
                return data[start - held_start : end - held_start]
        return self._blob.read(start, end)


def joined_ranges(ranges: Iterable[range], largest_gap: int) -> list[range]:
    """The fewest ranges that cover these, and nothing else but gaps of up to that size."""
    joined: list[range] = []
    for wanted in sorted(filter(None, ranges), key=lambda wanted: wanted.start):
        if joined and wanted.start - joined[-1].stop <= largest_gap:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, wanted.stop))
        else:
            joined.append(wanted)
    return joined


class BlobReader(io.RawIOBase):
    """A blob as a file, for libraries that want one."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._blob.size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._blob.size if size < 0 else self._position + size
        data = self._blob.read(self._position, end)
        self._position += len(data)
        return data

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
