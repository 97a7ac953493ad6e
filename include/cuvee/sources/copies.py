"""The store's compressed copies of a file: what it was converted into, and its unpacked download.

A download that is compressed cannot be read from the middle, and keeping it beside a copy that can
would double its size. So it is *unpacked*: its content is kept in frames, and the download is
removed. That loses nothing, because every reader decompresses a file before all else. For the same
reason, text in UTF-16 or UTF-32 is kept in UTF-8, and Arrow or Parquet is kept regrouped.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from cuvee.core.errors import CuveeError
from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.sources.locations import location_of
from cuvee.sources.names import named_format, needs_conversion
from cuvee.sources.raw import raw_folder
from cuvee.sources.readers.compression import compression_of
from cuvee.sources.readers.content import content_of, has_one_compression, unpacked
from cuvee.sources.readers.sniffing import HEAD_SIZE, columnar_format, wide_encoding
from cuvee.sources.regrouping import download_replacement
from cuvee.spec.listing import SourceFile
from cuvee.spec.recipe import FACT_VERSIONS
from cuvee.store import Store
from cuvee.store.blobs import Blob
from cuvee.store.chunked import remove_chunked
from cuvee.store.frames import Excerpt, Guesser, open_framed, write_framed
from cuvee.store.sealed import DamagedCacheError

_UNPACKED = "unpacked"
# Cuvee 0.1.0 kept its copies in these folders, without compression.
_UNCOMPRESSED_COPY = re.compile(r"(plain-[0-9a-f]+|tar|adjacent-samples|samples)-\d+")


def open_copy(
    store: Store,
    file: SourceFile,
    name: str,
    base: Blob | None = None,
    guesser: Guesser | None = None,
) -> Blob | None:
    """The file's copy of this name, if the store has it."""
    return open_framed(store, _folder(file, name, base, guesser), base, guesser)


def write_copy(
    store: Store,
    file: SourceFile,
    name: str,
    excerpts: Iterable[Excerpt],
    base: Blob | None = None,
    guesser: Guesser | None = None,
) -> Blob:
    """Keep a copy of the file, as its difference from `base`, or from what is guessed from that."""
    copy = write_framed(store, _folder(file, name, base, guesser), excerpts, base, guesser)
    for other in store.children(raw_folder(file)):
        if _UNCOMPRESSED_COPY.fullmatch(other):
            remove_chunked(store, f"{raw_folder(file)}/{other}")
    return copy


def _folder(file: SourceFile, name: str, base: Blob | None, guesser: Guesser | None) -> str:
    """Each stored form has its own folder, so that no version can take one for another."""
    form = "frames"
    if guesser:
        form = "guesses"
    elif base is not None:
        form = "differences"
    return f"{raw_folder(file)}/{name}-{FACT_VERSIONS['rows']}-{form}"


def unpacked_download(store: Store, file: SourceFile) -> Blob | None:
    """The decompressed content that has replaced a file's download, if any has."""
    if not _may_be_unpacked(file):
        return None
    return open_copy(store, file, _UNPACKED)


def unpack_download(
    store: Store, file: SourceFile, advance: ProgressCallback = no_progress
) -> Blob | None:
    """Download a file and replace the download with its content. None if it is to stay as it is."""
    if not _may_be_unpacked(file):
        return None
    location = location_of(file)
    content = unpacked_download(store, file)
    if content is None:
        try:
            whole = location.open_whole(store, file, advance)
            if not has_one_compression(whole, file):
                return None
            content = write_copy(store, file, _UNPACKED, map(Excerpt, _to_keep(whole, file)))
        except CuveeError:
            # Another build may have finished first, and removed the download under this one.
            content = unpacked_download(store, file)
            if content is None:
                raise
    location.remove_copy(store, file)
    return content


def _to_keep(whole: Blob, file: SourceFile) -> Iterator[bytes]:
    """A download's content, in the form that parts read if it would be read the same that way."""
    if named_format(file.name) == "tar":
        return unpacked(whole, file)
    head = _head(unpacked(whole, file))
    if columnar_format(head):
        return download_replacement(content_of(whole, file))
    if wide_encoding(head):
        in_utf8 = content_of(whole, file).stream
        head = _head(in_utf8())
        if not wide_encoding(head) and not compression_of(head):
            return in_utf8()
    return unpacked(whole, file)


def _head(chunks: Iterator[bytes]) -> bytes:
    return bytes(islice(chain.from_iterable(chunks), HEAD_SIZE))


def is_downloaded(store: Store, file: SourceFile) -> bool:
    """Whether the store has all of a file, as it was downloaded or unpacked."""
    # In this order, because a download goes only once it has been unpacked.
    return location_of(file).has_copy(store, file) or unpacked_download(store, file) is not None


def has_spare_download(store: Store, file: SourceFile) -> bool:
    """Whether a download is still there, because the build that unpacked it was interrupted."""
    return unpacked_download(store, file) is not None and location_of(file).has_copy(store, file)


def open_as_it_is(store: Store, file: SourceFile) -> Blob:
    """A file, or else its unpacked download, for a look that fetches only the ranges it reads."""
    if not _may_be_unpacked(file):
        return location_of(file).open(store, file)
    return unpacked_download(store, file) or _PackedFile(store, file)


def _may_be_unpacked(file: SourceFile) -> bool:
    """By its name, so that other files cost no request to find out."""
    return location_of(file).is_copied and needs_conversion(file.name)


class _PackedFile:
    """A file whose download another build may remove at any moment."""

    def __init__(self, store: Store, file: SourceFile) -> None:
        self.size = file.size
        self._store = store
        self._file = file
        self._blob = location_of(file).open(store, file)

    def read(self, start: int, end: int) -> bytes:
        try:
            return self._blob.read(start, end)
        except DamagedCacheError:
            self._blob = location_of(self._file).open(self._store, self._file)
            return self._blob.read(start, end)
