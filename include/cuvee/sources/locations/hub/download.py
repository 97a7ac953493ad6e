"""Copies Hub bytes into the store: whole files checked by hash, ranges pinned by commit."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from cuvee.core.errors import SourceError
from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.core.units import MIB
from cuvee.sources.locations.hub import hf_cache, transfer
from cuvee.sources.raw import raw_folder
from cuvee.spec.listing import SourceFile
from cuvee.store import Store
from cuvee.store.chunked import ChunkedFile, ChunkedWriter, open_chunked, remove_chunked
from cuvee.store.sealed import read_sealed, write_sealed


def downloaded(store: Store, file: SourceFile) -> ChunkedFile | None:
    """The store's copy of the whole file, if it has one."""
    return open_chunked(store, f"{raw_folder(file)}/whole")


def remove_download(store: Store, file: SourceFile) -> None:
    """Remove the store's copy of the whole file, and any ranges of it."""
    remove_chunked(store, f"{raw_folder(file)}/whole")
    ranges = f"{raw_folder(file)}/ranges"
    for name in store.children(ranges):
        store.delete(f"{ranges}/{name}")


def download(
    store: Store, file: SourceFile, advance: ProgressCallback = no_progress
) -> ChunkedFile:
    """The whole file, from the store, or else the Hugging Face cache, or else the Hub."""
    if whole := downloaded(store, file):
        return whole
    if path := hf_cache.cached_copy(file):
        if whole := _copy(store, file, partial(_read_from, path), advance):
            return whole
        hf_cache.warn_of_damage(path)
    for _ in range(2):
        if whole := _copy(store, file, partial(transfer.stream_to_end, file), advance):
            return whole
    hint = "a proxy or mirror may be altering it: check HF_ENDPOINT"
    raise SourceError(f"{file.uri} twice failed to match the hash that the Hub lists", hint)


def _copy(
    store: Store,
    file: SourceFile,
    read_from: Callable[[int], Iterator[bytes]],
    advance: ProgressCallback,
) -> ChunkedFile | None:
    """Copy a file into the store, resuming any earlier attempt. None if its hash is wrong."""
    hasher = hf_cache.new_hasher(file)
    writer = ChunkedWriter(store, f"{raw_folder(file)}/whole")
    for data in writer.resume(file.size):
        hasher.update(data)
        advance(len(data))
    for data in read_from(writer.tell()):
        hasher.update(data)
        writer.write(data)
        advance(len(data))
    if hf_cache.has_listed_hash(file, hasher):
        return writer.commit()
    writer.discard()
    return None


def _read_from(path: Path, start: int) -> Iterator[bytes]:
    # A copy that cannot be read to its end fails its hash like any other damaged one.
    with suppress(OSError), path.open("rb") as file:
        file.seek(start)
        while data := file.read(4 * MIB):
            yield data


class HubRanges:
    """A file of which only the ranges asked for are downloaded, each once."""

    def __init__(self, store: Store, file: SourceFile) -> None:
        self.size = file.size
        self._store = store
        self._file = file

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        store, file = self._store, self._file
        if transfer.is_in_git(file):
            return download(store, file).read(start, end)
        key = f"{raw_folder(file)}/ranges/{start}-{end}"
        data = read_sealed(store, key)
        if data is not None and len(data) == end - start:
            return data
        data = hf_cache.read_cached_range(store, file, start, end)
        if data is None:
            data = b"".join(transfer.stream(file, start, end))
        write_sealed(store, key, data)
        return data
