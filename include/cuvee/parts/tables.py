"""Columns of numpy arrays, and the compact form in which a layer keeps them.

Parquet would do, but it costs a millisecond and over a kilobyte a file, and a source of small files
has several layers for each. These tables are private to the cache, so nothing else must read them.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from cuvee.core.units import MIB

# Arrays of equal length. A column of text has Python strings, and an empty one for none.
Columns = dict[str, NDArray[Any]]

_GROUP_ROWS = 2**16
_GROUP_CHARACTERS = 16 * MIB
# These rise from row to row, so their differences are stored.
_RISING = ("row", "offset", "line")
_ZSTD = pa.Codec("zstd")


def text_column(count: int) -> NDArray[np.object_]:
    """A column of text that is still empty."""
    return np.full(count, "", object)


def with_text(column: NDArray[np.object_]) -> dict[int, str]:
    """The entries of a text column that are not empty, by index."""
    indexes = np.flatnonzero(column)
    return dict(zip(indexes.tolist(), column[indexes].tolist(), strict=True))


def chosen_rows(columns: Columns, chosen: NDArray[Any] | slice) -> Columns:
    """Some rows of every column."""
    return {name: values[chosen] for name, values in columns.items()}


def concatenated(pieces: list[Columns]) -> Columns:
    """The rows of one piece after another."""
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


class _PackedColumn(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A column of one row group. It has no data if all its values are zero or empty."""

    dtype: str
    plain_size: int = 0
    compressed: bytes = b""


class PackedGroup(Struct, frozen=True, array_like=True):
    """Some rows of a table, compressed column by column."""

    rows: int
    columns: dict[str, _PackedColumn]


class TableWriter:
    """Collects columns into compressed row groups of a bounded size."""

    def __init__(self) -> None:
        self._groups: list[PackedGroup] = []
        self._held: list[Columns] = []
        self._held_rows = self._held_characters = 0

    def add(self, columns: Columns) -> None:
        """Append rows. Every call must give the same columns."""
        self._held.append(columns)
        self._held_rows += len(columns["row"])
        for values in columns.values():
            if values.dtype == object:
                self._held_characters += sum(map(len, values[np.flatnonzero(values)]))
        if self._held_rows >= _GROUP_ROWS or self._held_characters >= _GROUP_CHARACTERS:
            self._flush()

    def finish(self) -> list[PackedGroup]:
        """The whole table."""
        self._flush()
        return self._groups

    def _flush(self) -> None:
        if self._held_rows:
            columns = concatenated(self._held)
            packed = {name: _packed(name, values) for name, values in columns.items()}
            self._groups.append(PackedGroup(self._held_rows, packed))
        self._held = []
        self._held_rows = self._held_characters = 0


def unpacked(groups: list[PackedGroup], wanted: Collection[str] | None = None) -> Iterator[Columns]:
    """A table's rows, a group at a time, with those of the `wanted` columns that it has."""
    for group in groups:
        yield {
            name: _unpacked(name, column, group.rows)
            for name, column in group.columns.items()
            if wanted is None or name in wanted
        }


def _packed(name: str, values: NDArray[Any]) -> _PackedColumn:
    if not np.count_nonzero(values):
        return _PackedColumn(values.dtype.str)
    if values.dtype == object:
        texts = with_text(values)
        plain = json.dumps([list(texts), list(texts.values())]).encode()
    else:
        if name in _RISING:
            values = np.diff(values, prepend=values.dtype.type(0))
        # All the first bytes, then all the second: the high bytes of small numbers then vanish.
        by_value = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1)
        plain = by_value.T.tobytes()
    return _PackedColumn(values.dtype.str, len(plain), _ZSTD.compress(plain, asbytes=True))


def _unpacked(name: str, column: _PackedColumn, count: int) -> NDArray[Any]:
    dtype = np.dtype(column.dtype)
    values = text_column(count) if dtype.hasobject else np.zeros(count, dtype)
    if not column.compressed:
        return values
    plain = _ZSTD.decompress(column.compressed, column.plain_size, asbytes=True)
    if dtype.hasobject:
        indexes, texts = json.loads(plain)
        values[indexes] = np.array(texts, object)
        return values
    by_value = values.view(np.uint8).reshape(count, -1)
    for place, same_bytes in enumerate(np.frombuffer(plain, np.uint8).reshape(-1, count)):
        by_value[:, place] = same_bytes
    return np.cumsum(values, dtype=dtype) if name in _RISING else values
