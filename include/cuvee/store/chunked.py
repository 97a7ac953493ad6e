"""Large cached files, such as downloads, whose writing can be resumed.

A file is a folder of sealed chunks and an index, which is written last. Chunks are named by
position and content, so two writers cannot mix their bytes, and an interrupted one leaves chunks
to resume from.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import xxhash
from msgspec import Struct

from cuvee.core.errors import FullDiskError
from cuvee.core.threads import call_for_each
from cuvee.core.units import MIB
from cuvee.store.base import Bytes, Store
from cuvee.store.sealed import (
    DamagedCacheError,
    cache_value,
    cached_value,
    read_sealed,
    write_sealed,
)

CHUNK_SIZE = 16 * MIB


class _Index(Struct, frozen=True):
    size: int
    chunk_size: int
    chunks: list[str]
    content_size: int = 0
    """If the bytes are compressed frames, the size of what those hold."""


@dataclass(frozen=True)
class ChunkedFile:
    """A finished file, which is read by range."""

    store: Store
    folder: str
    index: _Index

    @property
    def size(self) -> int:
        return self.index.size

    def read(self, start: int, end: int) -> bytes:
        """Read the bytes in `[start, end)`. A damaged chunk is discarded, and is an error."""
        end = min(end, self.size)
        pieces = []
        while start < end:
            chunk, offset = divmod(start, self.index.chunk_size)
            stop = min(self.index.chunk_size, offset + end - start)
            pieces.append(self._read_chunk(chunk, offset, stop))
            start += stop - offset
        return b"".join(pieces)

    def _read_chunk(self, chunk: int, start: int, end: int) -> bytes:
        key = f"{self.folder}/{self.index.chunks[chunk]}"
        data = read_sealed(self.store, key, start, end)
        if data is not None and len(data) == end - start:
            return data
        self.store.delete(f"{self.folder}/index.json")
        self.store.delete(key)
        raise DamagedCacheError(f"{self.store.uri(key)} was damaged", "run again to replace it")


def open_chunked(store: Store, folder: str) -> ChunkedFile | None:
    """Open the file in this folder. Returns None if it was never finished."""
    index = cached_value(store, f"{folder}/index.json", _Index)
    return None if index is None else ChunkedFile(store, folder, index)


def remove_chunked(store: Store, folder: str) -> None:
    """Remove a file, its index first. What another process is still writing there is left."""
    names = store.children(folder)
    for name in sorted(names, key=lambda name: name != "index.json"):
        store.delete(f"{folder}/{name}")


class ChunkedWriter(io.RawIOBase):
    """Writes a `ChunkedFile`, which exists once `commit` has returned."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder
        self._chunks: list[str] = []
        self._buffer = bytearray()

    def resume(self, file_size: int) -> Iterator[bytes]:
        """Adopt the chunks that an earlier attempt left, and yield their content."""
        names = self._store.children(self._folder)
        by_position = {name.partition("-")[0]: name for name in names}
        while name := by_position.get(str(len(self._chunks))):
            data = read_sealed(self._store, f"{self._folder}/{name}")
            if data is None or len(data) != min(CHUNK_SIZE, file_size - self.tell()):
                return
            if len(data) < CHUNK_SIZE:
                self._buffer += data
                yield data
                return
            self._chunks.append(name)
            yield data

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return len(self._chunks) * CHUNK_SIZE + len(self._buffer)

    def write(self, data: Bytes) -> int:  # type: ignore[override]
        self._buffer += data
        while len(self._buffer) >= CHUNK_SIZE:
            with memoryview(self._buffer)[:CHUNK_SIZE] as chunk:
                self._put(chunk)
            del self._buffer[:CHUNK_SIZE]
        return len(data)

    def commit(self, content_size: int = 0) -> ChunkedFile:
        """Write the last chunk and the index."""
        size = self.tell()
        if self._buffer:
            self._put(self._buffer)
        index = _Index(size, CHUNK_SIZE, self._chunks, content_size)
        cache_value(self._store, f"{self._folder}/index.json", index)
        return ChunkedFile(self._store, self._folder, index)

    def discard(self) -> None:
        """Remove every chunk, so that no later attempt resumes from bytes known to be wrong."""
        self._store.delete_folder(self._folder)

    @contextmanager
    def discarding_if_full(self) -> Iterator[None]:
        """Give the chunks' room back if the store fills up, for a file that is never resumed."""
        try:
            yield
        except FullDiskError:
            # Another build may have finished the same file, whose chunks have the same names.
            if not self._store.stat(f"{self._folder}/index.json"):
                call_for_each(self._store.delete, [f"{self._folder}/{n}" for n in self._chunks])
            raise

    def _put(self, data: Bytes) -> None:
        name = f"{len(self._chunks)}-{xxhash.xxh3_64_hexdigest(data)}"
        write_sealed(self._store, f"{self._folder}/{name}", data)
        self._chunks.append(name)
