"""A store in a folder. It may be shared over a file system that has `flock`."""

import errno
import fcntl
import hashlib
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from cuvee.core.errors import StoreError
from cuvee.core.units import KIB, MIB
from cuvee.store import direct, keys
from cuvee.store.base import Bytes, MissingKeyError, Stat, Store, Write, full_store

_SWAP_LOCK = ".swap-lock"
_SYNC_SIZE = 64 * MIB
# For a longer write Linux takes larger pages. It clears them first, and more of them are cold.
_WRITE_SIZE = 256 * KIB


def file_stamp(status: os.stat_result) -> str:
    """A fingerprint that changes whenever the file is written, made without reading it."""
    # Tools can put the modification time back, but not the change time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class LocalStore(Store):
    """Keeps each object as a file, which is written under another name and then renamed."""

    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        with self._opened(key) as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def read_back(self, key: str, start: int, end: int) -> Iterator[Bytes]:
        if self.size(key) < direct.BLOCK_SIZE:
            yield from super().read_back(key, start, end)
            return
        with self._opened(key) as file:
            yield from direct.read_direct(file, start, end)

    @contextmanager
    def writer(self, key: str, expected_size: int = 0) -> Iterator[Write]:
        path = Path(self.uri(key))
        temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
        is_durable = not key.startswith(keys.DISPOSABLE)
        try:
            with ExitStack() as opened:
                with self.translate_errors(key):
                    file = opened.enter_context(_closed_quietly(_create(temporary)))
                draft: BinaryIO | _SyncedFile | direct.DirectWriter = file
                if key.startswith(f"{keys.SHARDS}/") and expected_size >= direct.BLOCK_SIZE:
                    draft = opened.enter_context(direct.DirectWriter(file))
                elif is_durable:
                    draft = opened.enter_context(_SyncedFile(file))

                def write(data: Bytes) -> None:
                    view = memoryview(data)
                    try:
                        for start in range(0, len(view), _WRITE_SIZE):
                            draft.write(view[start : start + _WRITE_SIZE])
                    except OSError as error:
                        raise self._error(key, error) from None

                # What fails in the block itself, such as a temporary file, is not the store's.
                yield write
                with self.translate_errors(key):
                    draft.flush()
                    file.close()
                    temporary.replace(path)
                    if is_durable:
                        _sync_folder(path.parent)
        finally:
            with suppress(OSError):
                temporary.unlink()

    def read_versioned(self, key: str) -> tuple[bytes, str]:
        data = self.read(key)
        return data, hashlib.sha256(data).hexdigest()

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        # The kernel drops the lock when its holder dies, so it cannot go stale.
        with self.translate_errors(key), _create(Path(self.uri(_SWAP_LOCK))) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                _, current = self.read_versioned(key)
            except MissingKeyError:
                current = None
            if current != version:
                return False
            self.put(key, data)
            return True

    def stat(self, key: str) -> Stat | None:
        with self.translate_errors(key), suppress(FileNotFoundError):
            status = os.stat(self.uri(key))
            return Stat(key, status.st_size, status.st_mtime, file_stamp(status))
        return None

    def walk(self, folder: str) -> Iterator[Stat]:
        for parent, _, names in os.walk(self.uri(folder)):
            for name in names:
                key = f"{parent}/{name}".removeprefix(f"{self.root}/")
                if stat := self.stat(key):
                    yield stat

    def children(self, folder: str, prefix: str = "") -> list[str]:
        with self.translate_errors(folder), suppress(FileNotFoundError):
            names = os.listdir(self.uri(folder))
            return sorted(name for name in names if name.startswith(prefix) and name[0] != ".")
        return []

    def delete(self, key: str) -> None:
        with self.translate_errors(key):
            Path(self.uri(key)).unlink(missing_ok=True)
        # Object stores have no empty folders; leave none here either.
        with suppress(OSError):
            for parent in Path(key).parents[:-1]:
                os.rmdir(self.uri(str(parent)))

    @contextmanager
    def translate_errors(self, key: str) -> Iterator[None]:
        """Turn an `OSError` in the block into a `StoreError` that names the key."""
        try:
            yield
        except OSError as error:
            raise self._error(key, error) from None

    @contextmanager
    def _opened(self, key: str) -> Iterator[BufferedReader]:
        with self.translate_errors(key):
            try:
                with open(self.uri(key), "rb") as file:
                    yield file
            except FileNotFoundError:
                raise self._missing(key) from None

    def _error(self, key: str, error: OSError) -> StoreError:
        message = f"cannot use {self.uri(key)}: {error.strerror or error}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return full_store(message, "make room on that disk", key)
        hint = "check the store's path and permissions, or choose another with `--store`"
        return StoreError(message, hint)


class _SyncedFile(ExitStack):
    """Writes a file through to the disk.

    A thread syncs as a large file grows, so that its last sync is short.
    """

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file
        self._size = 0
        self._syncer = self.enter_context(ThreadPoolExecutor(1))
        self._syncs: list[Future[None]] = []

    def write(self, data: Bytes) -> None:
        self._size += self._file.write(data)
        if self._size > (len(self._syncs) + 1) * _SYNC_SIZE:
            self._syncs.append(self._syncer.submit(os.fsync, self._file.fileno()))

    def flush(self) -> None:
        """Wait until all that was written is on the disk."""
        # The kernel reports a failed write to one sync only.
        for sync in self._syncs:
            sync.result()
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def _closed_quietly(file: BinaryIO) -> Iterator[BinaryIO]:
    """Close an abandoned draft. On a full disk that fails too, and would hide the first error."""
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


def _create(path: Path) -> BinaryIO:
    """Open a file for appending, and make its folder if that is missing."""
    # Another process may remove the folder, while it is empty, between the two calls.
    for _ in range(10):
        with suppress(FileNotFoundError):
            return path.open("ab")
        with suppress(FileNotFoundError, FileExistsError):
            path.parent.mkdir(parents=True)
    return path.open("ab")


def _sync_folder(folder: Path) -> None:
    """Make a rename in this folder survive a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems cannot sync a folder, and need not.
        with suppress(OSError):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
