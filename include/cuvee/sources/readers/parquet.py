"""Reads Parquet by row group. Only the wanted columns are fetched."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cuvee.core.errors import damaged_file
from cuvee.core.units import MIB
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.readers.rows import BATCH_SIZE, RowBatch
from cuvee.spec.reasons import Dropped, RowError
from cuvee.store.blobs import Blob, BlobReader

_LARGEST_GROUP = 128 * MIB
_FEWEST_GROUPS_TO_SAMPLE = 8
# Dictionary encoding hides how large rows are, so decode few at a time.
_ROWS_AT_ONCE = 128


@contextmanager
def translate_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged_file(origin, error) from None


def open_parquet(blob: Blob) -> pq.ParquetFile:
    return pq.ParquetFile(
        BlobReader(blob), buffer_size=4 * MIB, pre_buffer=False, page_checksum_verification=True
    )


def group_sizes(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)]


def can_split_in_place(file: pq.ParquetFile, sampled: bool) -> bool:
    sizes = group_sizes(file)
    enough = not sampled or len(sizes) >= _FEWEST_GROUPS_TO_SAMPLE
    return enough and max(sizes, default=0) <= _LARGEST_GROUP


def group_starts(file: pq.ParquetFile) -> list[int]:
    """Each group's first row, then the number of rows."""
    counts = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
    return [0, *np.cumsum(list(counts), dtype=np.int64).tolist()]


def tables(
    file: pq.ParquetFile, groups: Iterable[int], columns: list[str], size: int
) -> Iterator[pa.Table]:
    """The groups' rows, in tables of about `size` bytes."""
    for group in groups:
        described = file.metadata.row_group(group)
        average = described.total_byte_size // max(described.num_rows, 1)
        step = min(max(size // max(average, 1), 1), _ROWS_AT_ONCE)
        held, held_size = [], 0
        for batch in file.iter_batches(step, [group], columns, use_threads=False):
            held.append(batch)
            held_size += batch.get_total_buffer_size()
            if held_size >= size:
                yield pa.Table.from_batches(held)
                held, held_size = [], 0
        if held:
            yield pa.Table.from_batches(held)


def read_rows(
    file: pq.ParquetFile, starts: list[int], rows: range, columns: list[str], options: ReadOptions
) -> Iterator[RowBatch]:
    if not rows:
        return
    first = int(np.searchsorted(starts, rows.start, "right")) - 1
    groups = range(first, int(np.searchsorted(starts, rows.stop)))
    position = starts[first]
    for table in tables(file, groups, columns, BATCH_SIZE):
        start, stop = max(position, rows.start), min(position + len(table), rows.stop)
        if start < stop:
            yield _batch(table.slice(start - position, stop - start), start, starts[-1], options)
        position += len(table)


def _batch(table: pa.Table, first_row: int, file_rows: int, options: ReadOptions) -> RowBatch:
    errors: dict[int, RowError] = {}
    if table.nbytes > options.longest:
        for row in range(len(table)):
            if table.slice(row, 1).nbytes > options.longest:
                errors[row] = RowError(Dropped.RECORD_TOO_LARGE, "longer than `max_record_size`")

    def column(name: str) -> list[Any]:
        if name not in table.column_names:
            return [None] * len(table)
        values = table[name]
        if name in options.binary:
            return list(values.to_pylist())
        try:
            return _values(values)
        except UnicodeDecodeError:
            return [value_at(values, row) for row in range(len(table))]

    def value_at(values: pa.ChunkedArray, row: int) -> Any:
        try:
            return _values(values.slice(row, 1))[0]
        except UnicodeDecodeError:
            errors.setdefault(row, RowError(Dropped.INVALID_UNICODE))
            return None

    def raw(row: int) -> str:
        names = (name for name in table.column_names if name not in options.binary)
        record = {name: value_at(table[name], row) for name in names}
        return json.dumps(record, ensure_ascii=False, default=str)

    offsets = np.arange(first_row, first_row + len(table))
    return RowBatch(offsets, np.zeros_like(offsets), 0, column, errors, raw, len(table) / file_rows)


def _values(values: pa.ChunkedArray) -> list[Any]:
    kind = values.type
    found: list[Any] = values.to_pylist(maps_as_pydicts="lossy")
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        # Some writers do not mark their strings as strings.
        return [None if value is None else value.decode() for value in found]
    return [_unpadded(value) for value in found] if pa.types.is_nested(kind) else found


def _unpadded(value: Any) -> Any:
    """A struct has every field that any row has; take out the nulls that pad this row."""
    if type(value) is dict:
        return {key: _unpadded(item) for key, item in value.items() if item is not None}
    return [_unpadded(item) for item in value] if type(value) is list else value
