"""Bytes that can be read by range, wherever they lie."""

import io
from typing import Protocol

from cuvee.store import Store


class Blob(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, start: int, end: int) -> bytes:
        """The bytes in `[start, end)`, cut only by the end of the blob."""


class StoredBlob:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self.size = store.size(key)

    def read(self, start: int, end: int) -> bytes:
        return self._store.read(self._key, start, min(end, self.size)) if start < self.size else b""


class BlobReader(io.RawIOBase):
    """A blob as a file, for libraries that want one."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._blob.size)[whence], 0)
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
