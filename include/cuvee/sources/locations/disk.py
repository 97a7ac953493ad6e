"""Finds, hashes and reads local files."""

import glob
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from blake3 import blake3

from cuvee.core.errors import SourceError, require_utf8
from cuvee.core.units import MIB
from cuvee.spec.listing import SourceFile
from cuvee.store.local import file_stamp


def find(root: str, pattern: str) -> Iterator[str]:
    """The files at or below whatever `pattern` matches in `root`; with none, `root` itself."""
    names = glob.glob(pattern, root_dir=root, recursive=True) if pattern else None
    for path in [root] if names is None else [os.path.join(root, name) for name in names]:
        yield from _files_below(path.rstrip("/") or "/", ())


def _files_below(path: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    # A link to an enclosing folder would never end.
    elif (real := os.path.realpath(path)) not in ancestors:
        with _translate_errors(path):
            entries = [entry for entry in os.scandir(path) if not entry.name.startswith(".")]
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield entry.path
            else:
                yield from _files_below(entry.path, (*ancestors, real))


def hashed(path: str, name: str) -> SourceFile:
    require_utf8(path, SourceError)
    with _translate_errors(path):
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise SourceError(f"{path} is not a regular file", "save the data to a file first")
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            # Every build hashes every local file, and BLAKE3 is many times faster than SHA-256.
            hasher = blake3()
            while data := file.read(min(max(status.st_size, 4096), MIB)):
                hasher.update(data)
    identity = f"blake3:{hasher.hexdigest()}"
    return SourceFile(name, status.st_size, identity, uri=path, stamp=file_stamp(status))


class LocalFile:
    """Refuses to read a file that is no longer the one hashed: that would poison the cache."""

    def __init__(self, file: SourceFile) -> None:
        self.size = file.size
        self._file, self._stamp = file, file.stamp

    def read(self, start: int, end: int) -> bytes:
        path = self._file.uri
        with _translate_errors(path), open(path, "rb") as file:
            file.seek(start)
            data = file.read(max(min(end, self.size) - start, 0))
            stamp = file_stamp(os.fstat(file.fileno()))
        if stamp == self._stamp:
            return data
        # The times also differ after `touch`, or on a worker with its own copy.
        current = _hashed_once(path, self._file.name, stamp)
        if current.identity != self._file.identity:
            raise SourceError(f"{path} changed during the build", "build again once it is complete")
        self._stamp = current.stamp
        return self.read(start, end)


@lru_cache(maxsize=64)
def _hashed_once(path: str, name: str, stamp: str) -> SourceFile:
    """Or each part of a large file would hash all of it."""
    return hashed(path, name)


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "check that it exists and that every worker may read it"
        raise SourceError(f"cannot read {path}: {error.strerror}", hint) from None
