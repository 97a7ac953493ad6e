"""Rewrites Arrow or Parquet as Parquet with small row groups, which parts can read one by one.

Arrow needs that, and so does Parquet whose row groups are too large or too few. A source's copy has
only its wanted columns. The copy of a compressed download has every column and replaces the
download, because keeping both would take twice the room.
"""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import pyarrow as pa

from cuvee.core.errors import SourceError
from cuvee.core.units import MIB
from cuvee.sources.cuts import block_size
from cuvee.sources.readers import arrow, parquet
from cuvee.sources.readers.content import Content
from cuvee.sources.readers.options import ReadOptions
from cuvee.store.blobs import Blob

_READ_SIZE = 4 * MIB


def row_groups(
    blob: Blob, content: Content, options: ReadOptions | None
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """A copy's schema, and a table for each row group. Without `options`, it has every column."""
    if content.format == "arrow":
        return arrow.wanted_tables(blob, options, block_size(blob.size), content.origin)
    opened = parquet.open_parquet(blob)
    size = block_size(sum(parquet.group_sizes(opened)))
    return parquet.wanted_tables(opened, options, size, content.origin)


def download_replacement(content: Content) -> Iterator[bytes]:
    """The content, regrouped if any source would need that and if all its columns allow it."""
    with tempfile.TemporaryFile() as original, tempfile.TemporaryFile() as regrouped:
        original.writelines(content.stream())
        original.flush()
        kept = original
        # A column that is damaged, or that Parquet cannot hold, matters only to those who read it.
        with suppress(SourceError), parquet.translate_errors(content.origin):
            if _write_replacement(_ScratchFile(original), regrouped, content):
                kept = regrouped
        kept.seek(0)
        yield from iter(partial(kept.read, _READ_SIZE), b"")


def _write_replacement(original: Blob, target: IO[bytes], content: Content) -> bool:
    """Write the copy and return True, unless the original will do for every source."""
    original_starts = None
    if content.format == "parquet":
        opened = parquet.open_parquet(original)
        if parquet.can_split_in_place(opened, sampled=True):
            return False
        if parquet.can_split_in_place(opened, sampled=False):
            original_starts = parquet.group_starts(opened)
    schema, tables = row_groups(original, content, options=None)
    parquet.write_groups(target, parquet.mark_as_replacement(schema, original_starts), tables)
    return True


class _ScratchFile:
    """A temporary file, as a blob."""

    def __init__(self, file: IO[bytes]) -> None:
        self.size = file.tell()
        self._file = file

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(max(min(end, self.size) - start, 0))
