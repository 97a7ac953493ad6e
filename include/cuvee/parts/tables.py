"""Columns of numpy arrays, and the Parquet files in which the cache keeps them."""

import io
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cuvee.core import arrow
from cuvee.core.units import MIB
from cuvee.store import Store
from cuvee.store.sealed import read_sealed

# Arrays of equal length. A column of text has Python strings, and an empty one for none.
Columns = dict[str, NDArray[Any]]

_GROUP_ROWS = 2**16
_GROUP_CHARACTERS = 16 * MIB
_FOOTER_KEY = b"cuvee"
# These rise from row to row, so their differences take a few bits each.
_RISING = ("row", "offset", "line")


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


def as_arrow(values: NDArray[Any]) -> pa.Array:
    """Text becomes a dictionary array, with null for the empty string."""
    if values.dtype == object:
        return arrow.labels_at(len(values), with_text(values))
    return arrow.array(values)


def as_numpy(rows: pa.Table, name: str) -> NDArray[Any]:
    """The reverse of `as_arrow`, for a column of a table."""
    if not pa.types.is_dictionary(rows[name].type):
        return arrow.numbers(rows, name)
    codes, texts = arrow.label_codes(rows, name)
    # Null has the code -1, which picks the last entry.
    return np.array([*texts, ""], object)[codes]


class TableWriter:
    """Collects columns into a Parquet file in memory, in row groups of a bounded size."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._writer: pq.ParquetWriter | None = None
        self._held: list[Columns] = []
        self._held_rows = self._held_characters = 0

    def add(self, columns: Columns) -> None:
        """Append rows. Every call must give the same columns."""
        self._held.append(columns)
        self._held_rows += len(next(iter(columns.values())))
        for values in columns.values():
            if values.dtype == object:
                self._held_characters += sum(map(len, values[np.flatnonzero(values)]))
        if self._held_rows >= _GROUP_ROWS or self._held_characters >= _GROUP_CHARACTERS:
            self._flush()

    def finish(self, footer: bytes = b"") -> bytes:
        """The whole file. `footer` says something of it as a whole."""
        self._flush()
        writer = self._writer or self._open(pa.schema([("row", pa.int64())]))
        writer.add_key_value_metadata({_FOOTER_KEY: footer})
        writer.close()
        return self._file.getvalue()

    def _flush(self) -> None:
        if self._held_rows:
            columns = concatenated(self._held)
            rows = pa.Table.from_arrays(list(map(as_arrow, columns.values())), names=list(columns))
            self._writer = self._writer or self._open(rows.schema)
            self._writer.write_table(rows, row_group_size=2 * _GROUP_ROWS)
        self._held = []
        self._held_rows = self._held_characters = 0

    def _open(self, schema: pa.Schema) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            self._file,
            schema,
            compression="zstd",
            use_dictionary=[field.name for field in schema if pa.types.is_dictionary(field.type)],
            column_encoding={
                name: "DELTA_BINARY_PACKED" for name in _RISING if name in schema.names
            },
            write_statistics=False,
            store_schema=False,
        )


class Table:
    """A cached Parquet file, held compressed in memory and decoded a row group at a time."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._metadata = pq.read_metadata(pa.BufferReader(data))

    @property
    def footer(self) -> bytes:
        """What was given to `TableWriter.finish`."""
        return bytes(self._metadata.metadata[_FOOTER_KEY])

    def groups(self, wanted: Collection[str] | None = None) -> Iterator[pa.Table]:
        """The rows, with those of the `wanted` columns that the file has."""
        schema = self._metadata.schema.to_arrow_schema()
        file = pq.ParquetFile(
            pa.BufferReader(self._data),
            metadata=self._metadata,
            read_dictionary=[field.name for field in schema if field.type == pa.string()],
            pre_buffer=False,
        )
        names = [name for name in schema.names if wanted is None or name in wanted]
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, names, use_threads=False)

    def columns(self, wanted: Collection[str] | None = None) -> Iterator[Columns]:
        """As `groups`, in numpy."""
        for rows in self.groups(wanted):
            yield {name: as_numpy(rows, name) for name in rows.column_names}


def load_table(store: Store, key: str) -> Table | None:
    """A sealed file that a `TableWriter` made. None if it is damaged or gone."""
    data = read_sealed(store, key)
    if data is None:
        return None
    try:
        return Table(data)
    except (pa.ArrowException, OSError):
        # It has lost whole pages from its end, which their checksums cannot show.
        return None
