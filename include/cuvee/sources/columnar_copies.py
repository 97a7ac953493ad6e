"""What the store keeps in place of a compressed download of Arrow or Parquet.

Arrow, and Parquet whose row groups are too large or too few, have to be regrouped before parts can
read them. Keeping the content beside its regrouped copy would take twice the room. So the copy is
made with every column, and is all that is kept.
"""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from cuvee.core.errors import SourceError
from cuvee.core.units import MIB
from cuvee.sources.cuts import block_size
from cuvee.sources.readers import arrow, parquet
from cuvee.sources.readers.content import Content

_READ_SIZE = 4 * MIB


def columnar_copy(content: Content) -> Iterator[bytes]:
    """The content, regrouped if any source would need that and if all its columns allow it."""
    with tempfile.TemporaryFile() as original, tempfile.TemporaryFile() as regrouped:
        original.writelines(content.stream())
        original.flush()
        kept = original
        # A column that is damaged, or that Parquet cannot hold, matters only to those who read it.
        with suppress(SourceError), parquet.translate_errors(content.origin):
            if _regroup(_ScratchFile(original), regrouped, content):
                kept = regrouped
        kept.seek(0)
        yield from iter(partial(kept.read, _READ_SIZE), b"")


def _regroup(original: "_ScratchFile", target: IO[bytes], content: Content) -> bool:
    """Write the copy and return True, unless the original will do for every source."""
    groups = None
    if content.format == "arrow":
        schema, tables = arrow.all_tables(original, block_size(original.size), content.origin)
    else:
        opened = parquet.open_parquet(original)
        if parquet.can_split_in_place(opened, sampled=True):
            return False
        if parquet.can_split_in_place(opened, sampled=False):
            groups = parquet.group_starts(opened)
        schema, tables = parquet.all_tables(opened, block_size(sum(parquet.group_sizes(opened))))
    parquet.write_groups(target, parquet.as_stand_in(schema, groups), tables)
    return True


class _ScratchFile:
    """A temporary file, as a blob."""

    def __init__(self, file: IO[bytes]) -> None:
        self.size = file.tell()
        self._file = file

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(max(min(end, self.size) - start, 0))
