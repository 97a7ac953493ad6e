"""What every store can do. Each write is atomic: readers see all of it or none."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from cuvee.core.errors import FullDiskError, StoreError
from cuvee.core.threads import call_for_each, map_on_spare_cores
from cuvee.core.units import MIB
from cuvee.store import keys

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview
Write = Callable[[Bytes], object]

_PIECE_SIZE = 8 * MIB


class MissingKeyError(StoreError):
    """Nothing is stored under that key."""


def full_store(message: str, action: str, key: str = "") -> FullDiskError:
    """Make the error for a store that has no room for a key. `action` says how to get more."""
    if key.startswith(f"{keys.COLLECTIONS}/"):
        hint = f"`cuvee gc` must write one small file: first {action}, as by deleting `raw/`"
    else:
        hint = (
            f"{action} and run again; finished work is kept. "
            "In a store, `cuvee gc` lists what no release needs"
        )
    return FullDiskError(message, hint)


@dataclass(frozen=True)
class Stat:
    """What a store knows of an object without reading it."""

    key: str
    size: int
    modified: float
    stamp: str
    """Changes whenever the object is written."""


class Store(ABC):
    """Objects under keys such as `blends/nano/latest.json`. The cache and releases live in one.

    A subclass gives the abstract methods, and the rest are built on them.
    """

    def __init__(self, root: str) -> None:
        self.root = root.rstrip("/")

    def uri(self, key: str) -> str:
        """The full path or `s3://` address of a key, which may not lead outside the store."""
        if ".." in key.split("/") or key.startswith("/"):
            raise StoreError(f"`{key}` lies outside the store", "check where that name came from")
        return f"{self.root}/{key}"

    @abstractmethod
    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        """Read the bytes in `[start, end)`, or fewer if the object ends first."""

    @abstractmethod
    def writer(self, key: str, expected_size: int = 0) -> AbstractContextManager[Write]:
        """Stream an object, which appears only if the block ends without an exception.

        One that may pass 100 GiB needs an `expected_size`. A rough one will do.
        """

    @abstractmethod
    def read_versioned(self, key: str) -> tuple[bytes, str]:
        """Read an object, and the version to give `swap`."""

    @abstractmethod
    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        """Write only if the object is still at `version`, and return whether it was.

        A version of None means that the object must be absent.
        """

    @abstractmethod
    def stat(self, key: str) -> Stat | None:
        """Look up an object without reading it. Returns None if there is none."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[Stat]:
        """List every object below a folder, in no particular order."""

    @abstractmethod
    def children(self, folder: str, prefix: str = "") -> list[str]:
        """List, sorted, the names directly in a folder that start with `prefix`."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete an object. It is no error if there is none."""

    def put(self, key: str, data: Bytes) -> None:
        """Write a whole object, in place of any that has the key."""
        with self.writer(key) as write:
            write(data)

    def create(self, key: str, data: bytes) -> bool:
        """Write an object unless it exists, and return whether it was written."""
        return self.swap(key, data, None)

    def require_conditional_writes(self, scratch_key: str) -> None:
        """Try `swap` on a scratch key, and raise unless it behaves.

        Some servers ignore the conditions, and racing builds would then overwrite each other.
        """
        self.create(scratch_key, b"1")
        _, version = self.read_versioned(scratch_key)
        created_twice = self.create(scratch_key, b"2")
        swapped = self.swap(scratch_key, b"3", version)
        swapped_twice = self.swap(scratch_key, b"4", version)
        if created_twice or swapped_twice or not swapped:
            raise self._no_conditional_writes()

    def size(self, key: str) -> int:
        """The size in bytes of an object that must exist."""
        if stat := self.stat(key):
            return stat.size
        raise self._missing(key)

    def delete_folder(self, folder: str) -> None:
        """Delete every object below a folder, in no particular order."""
        call_for_each(self.delete, [stat.key for stat in self.walk(folder)])

    def walk_hashed(self, folder: str) -> Iterator[Stat]:
        """Like `walk`, for a folder of very many names that are hashes, which can be divided.

        Names in the folder that do not begin with a hexadecimal digit may be left out.
        """
        return self.walk(folder)

    def stream(self, key: str, size: int = _PIECE_SIZE) -> Iterator[bytes]:
        """Read an object in pieces of `size` bytes."""
        position = 0
        while piece := self.read(key, position, position + size):
            yield piece
            if len(piece) < size:
                return
            position += size

    def read_back(self, key: str, start: int, end: int) -> Iterator[Bytes]:
        """Read `[start, end)` once, in order to check it. A piece lasts only until the next."""

        def read_piece(position: int) -> bytes:
            return self.read(key, position, min(position + _PIECE_SIZE, end))

        return map_on_spare_cores(read_piece, range(start, end, _PIECE_SIZE))

    def save(self, key: str, value: object) -> None:
        """Write a value as JSON."""
        self.put(key, msgspec.json.encode(value))

    def load(self, key: str, kind: type[T]) -> T:
        """Read JSON as the type `kind`. A missing or damaged object is an error."""
        return self.decode(key, self.read(key), kind)

    def decode(self, key: str, data: bytes, kind: type[T]) -> T:
        """Parse the JSON that was read from `key`. Damage is an error that names the object."""
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            hint = "restore it from a copy, or delete it and build again"
            raise StoreError(f"{self.uri(key)} is damaged: {error}", hint) from None

    def load_if_sound(self, key: str, kind: type[T]) -> T | None:
        """Read JSON that can be done without. A missing or damaged object gives None."""
        try:
            return msgspec.json.decode(self.read(key), type=kind)
        except (MissingKeyError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def cached(self, key: str, kind: type[T]) -> T | None:
        """What Cuvee 0.1.0 called `load_if_sound`."""
        return self.load_if_sound(key, kind)

    def _no_conditional_writes(self) -> StoreError:
        message = f"the server of {self.root} does not honour conditional writes"
        hint = "publishing needs `If-Match` and `If-None-Match`; upgrade it, or use another store"
        return StoreError(message, hint)

    def _missing(self, key: str) -> MissingKeyError:
        return MissingKeyError(f"{self.uri(key)} does not exist", "check the store, or build again")


class Sink(io.RawIOBase):
    """A store's writer as a file, for libraries that want one."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Bytes) -> int:  # type: ignore[override]
        self._write(data)
        self._size += len(data)
        return len(data)


def readable_json(value: object) -> bytes:
    """Encode a value as indented JSON, for files that people read."""
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
