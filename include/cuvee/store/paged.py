"""Cached files that notice damage in any range read from them.

A file is a folder of chunks and an index, written last. Within a chunk, each page is followed by
its checksum. Chunks are named by position and content, so two writers cannot mix their bytes and
an interrupted one leaves chunks to resume from.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import xxhash
from msgspec import Struct

from cuvee.core.errors import TransientError
from cuvee.core.units import KIB, MIB
from cuvee.store.base import Bytes, MissingKeyError, Store

PAGE_SIZE = 64 * KIB
CHUNK_SIZE = 16 * MIB
_SEALED_SIZE = PAGE_SIZE + 8


class DamagedCacheError(TransientError):
    """Something cached was wrong and has been discarded, so trying again makes it anew."""


class _Index(Struct, frozen=True):
    size: int
    chunk_size: int
    chunks: list[str]


def seal(data: Bytes) -> bytes:
    view = memoryview(data)
    pages = (view[start : start + PAGE_SIZE] for start in range(0, len(view), PAGE_SIZE))
    return b"".join(piece for page in pages for piece in (page, xxhash.xxh3_64_digest(page)))


def unseal(data: bytes) -> bytes | None:
    """The content of whole sealed pages, or None if any is damaged."""
    view, pages = memoryview(data), []
    for start in range(0, len(view), _SEALED_SIZE):
        sealed = view[start : start + _SEALED_SIZE]
        if xxhash.xxh3_64_digest(sealed[:-8]) != sealed[-8:]:
            return None
        pages.append(sealed[:-8])
    return b"".join(pages)


@dataclass(frozen=True)
class PagedFile:
    store: Store
    folder: str
    index: _Index

    @property
    def size(self) -> int:
        return self.index.size

    def read(self, start: int, end: int) -> bytes:
        end, step, pieces = min(end, self.size), self.index.chunk_size, []
        while start < end:
            chunk, offset = divmod(start, step)
            pieces.append(self._read_chunk(chunk, offset, min(step, offset + end - start)))
            start += len(pieces[-1])
        return b"".join(pieces)

    def _read_chunk(self, chunk: int, start: int, end: int) -> bytes:
        key = f"{self.folder}/{self.index.chunks[chunk]}"
        first, last = start // PAGE_SIZE, -(-end // PAGE_SIZE)
        with suppress(MissingKeyError):
            pages = unseal(self.store.read(key, first * _SEALED_SIZE, last * _SEALED_SIZE)) or b""
            data = pages[start - first * PAGE_SIZE : end - first * PAGE_SIZE]
            if len(data) == end - start:
                return data
        self.store.delete(f"{self.folder}/index.json")
        self.store.delete(key)
        raise DamagedCacheError(f"{self.store.uri(key)} was damaged", "run again to replace it")


def open_paged(store: Store, folder: str) -> PagedFile | None:
    index = store.cached(f"{folder}/index.json", _Index)
    return None if index is None else PagedFile(store, folder, index)


class PagedWriter(io.RawIOBase):
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._chunks: list[str] = []
        self._buffer = bytearray()

    def resume(self) -> Iterator[bytes]:
        """Adopt the full chunks that an earlier attempt left, and yield their content."""
        left = {name.partition("-")[0]: name for name in self._store.children(self._folder)}
        while name := left.get(str(len(self._chunks))):
            try:
                data = unseal(self._store.read(f"{self._folder}/{name}"))
            except MissingKeyError:
                return
            if data is None or len(data) != CHUNK_SIZE:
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
            self._put(memoryview(self._buffer)[:CHUNK_SIZE])
            del self._buffer[:CHUNK_SIZE]
        return len(data)

    def commit(self) -> PagedFile:
        size = self.tell()
        if self._buffer:
            self._put(self._buffer)
        index = _Index(size, CHUNK_SIZE, self._chunks)
        self._store.save(f"{self._folder}/index.json", index)
        return PagedFile(self._store, self._folder, index)

    def discard(self) -> None:
        for name in self._chunks:
            self._store.delete(f"{self._folder}/{name}")

    def _put(self, data: Bytes) -> None:
        name = f"{len(self._chunks)}-{xxhash.xxh3_64_hexdigest(data)}"
        with self._store.writer(f"{self._folder}/{name}") as write:
            # A few pages at a time: sealing a whole chunk would fault in as much fresh memory.
            for start in range(0, len(data), 4 * PAGE_SIZE):
                write(seal(data[start : start + 4 * PAGE_SIZE]))
        self._chunks.append(name)
