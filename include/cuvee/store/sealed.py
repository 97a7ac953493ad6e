"""The one checksum scheme of the cache: each 64 KiB page is followed by its XXH3.

Any range can so be checked on its own, and nothing cached needs an `fsync`. A file that has lost
whole pages from its end is noticed because its reader knows its length, or cannot parse it.
"""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import msgspec
import xxhash

from cuvee.core.errors import TransientError
from cuvee.core.units import KIB
from cuvee.store.base import Bytes, MissingKeyError, Store, Write

log = logging.getLogger(__name__)
T = TypeVar("T")

PAGE_SIZE = 64 * KIB
_CHECKSUM_SIZE = 8
_SEALED_SIZE = PAGE_SIZE + _CHECKSUM_SIZE
# Sealing more at a time would fault in as much fresh memory.
_SEALED_AT_ONCE = 4 * PAGE_SIZE
_MOST_REPAIRS = 8


class DamagedCacheError(TransientError):
    """Something cached was wrong and has been discarded, so trying again makes it anew."""


def retry_on_corruption(work: Callable[[], T]) -> T:
    """Try again after damaged downloads, which discard themselves when they are found."""
    for _ in range(_MOST_REPAIRS):
        try:
            return work()
        except DamagedCacheError as error:
            log.warning("%s; making it again", error.message)
    return work()


class SealedWriter(io.RawIOBase):
    """A file that adds the checksums to whatever is written to it."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._open_page = bytearray()
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Bytes) -> int:  # type: ignore[override]
        rest = memoryview(data)
        self._size += len(rest)
        if self._open_page:
            room = PAGE_SIZE - len(self._open_page)
            self._open_page += rest[:room]
            rest = rest[room:]
            if len(self._open_page) == PAGE_SIZE:
                self.end_page()
        whole_pages = rest[: len(rest) - len(rest) % PAGE_SIZE]
        for start in range(0, len(whole_pages), _SEALED_AT_ONCE):
            self._write(_seal(whole_pages[start : start + _SEALED_AT_ONCE]))
        self._open_page += rest[len(whole_pages) :]
        return len(data)

    def end_page(self) -> None:
        """Write the page that is being filled. Only a file's last page may be short."""
        self._write(_seal(self._open_page))
        self._open_page = bytearray()


@contextmanager
def sealed_writer(store: Store, key: str) -> Iterator[SealedWriter]:
    """Stream a cached file, which appears only if the block ends without an exception."""
    with store.writer(key) as write:
        writer = SealedWriter(write)
        yield writer
        writer.end_page()


def sealed_size(size: int) -> int:
    """What this many bytes take in a store, with their checksums."""
    return size + -(-size // PAGE_SIZE) * _CHECKSUM_SIZE


def write_sealed(store: Store, key: str, data: Bytes) -> None:
    """Cache some bytes."""
    with sealed_writer(store, key) as writer:
        writer.write(data)


def read_sealed(store: Store, key: str, start: int = 0, end: int | None = None) -> bytes | None:
    """The bytes in `[start, end)`, or fewer if the file ends. None if it is damaged or gone."""
    first_page = start // PAGE_SIZE
    stored_end = None if end is None else -(-end // PAGE_SIZE) * _SEALED_SIZE
    try:
        data = _unseal(store.read(key, first_page * _SEALED_SIZE, stored_end))
    except MissingKeyError:
        return None
    if data is None:
        return None
    skipped = first_page * PAGE_SIZE
    return data[start - skipped : None if end is None else end - skipped]


def cache_value(store: Store, key: str, value: object) -> None:
    """Cache a small value, as JSON."""
    write_sealed(store, key, msgspec.json.encode(value))


def cached_value(store: Store, key: str, kind: type[T]) -> T | None:
    """What `cache_value` left. None if it is damaged or gone, and so has to be made again."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(read_sealed(store, key) or b"", type=kind)
    return None


def _seal(data: Bytes) -> bytes:
    view = memoryview(data)
    pieces: list[Bytes] = []
    for start in range(0, len(view), PAGE_SIZE):
        page = view[start : start + PAGE_SIZE]
        pieces += [page, xxhash.xxh3_64_digest(page)]
    return b"".join(pieces)


def _unseal(data: bytes) -> bytes | None:
    view = memoryview(data)
    pages = []
    for start in range(0, len(view), _SEALED_SIZE):
        sealed = view[start : start + _SEALED_SIZE]
        page, checksum = sealed[:-_CHECKSUM_SIZE], sealed[-_CHECKSUM_SIZE:]
        if xxhash.xxh3_64_digest(page) != checksum:
            return None
        pages.append(page)
    return b"".join(pages)
