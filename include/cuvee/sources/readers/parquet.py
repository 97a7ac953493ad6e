"""Reads Parquet by row group. Only the wanted columns are fetched."""

import io
import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cuvee.core.errors import damaged_file
from cuvee.core.units import MIB
from cuvee.sources.readers.options import ReadOptions, present_columns
from cuvee.sources.readers.rows import BATCH_SIZE, Blocks, RowBatch
from cuvee.spec.reasons import Dropped, RowError
from cuvee.store.blobs import Blob, BlobReader, Prefetched, joined_ranges

_LARGEST_GROUP = 128 * MIB
_FEWEST_GROUPS_TO_SAMPLE = 8
# About what S3 sends in the time that it takes to answer a request.
_LARGEST_GAP = MIB
# Dictionary encoding hides how large rows are, so decode few at a time.
_ROWS_AT_ONCE = 128
# In the schema's metadata of a copy that has taken the place of its original.
_ORIGINAL_GROUPS = b"cuvee:original_groups"


@contextmanager
def translate_errors(origin: str) -> Iterator[None]:
    """Report whatever pyarrow cannot read as damage to the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged_file(origin, error) from None


def open_parquet(blob: Blob) -> pq.ParquetFile:
    """Read the footer. Pages are fetched only as they are needed, and checked if they can be."""
    return pq.ParquetFile(
        BlobReader(blob), buffer_size=4 * MIB, pre_buffer=False, page_checksum_verification=True
    )


def group_sizes(file: pq.ParquetFile) -> list[int]:
    """Each row group's size before compression."""
    return [file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)]


def can_split_in_place(file: pq.ParquetFile, sampled: bool) -> bool:
    """Whether the row groups are small enough for parts, and for a sample, many enough."""
    sizes = group_sizes(file)
    if sampled and len(sizes) < _FEWEST_GROUPS_TO_SAMPLE:
        return False
    return max(sizes, default=0) <= _LARGEST_GROUP


def wanted_tables(
    file: pq.ParquetFile, options: ReadOptions | None, size: int, origin: str
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The schema of the wanted columns, or of all, and the rows in tables of about `size` bytes."""
    schema, groups = file.schema_arrow, range(file.num_row_groups)
    if options is None:
        return schema, _tables(file, groups, None, size)
    columns = present_columns(schema.names, options, origin)
    tables = _tables(file, groups, columns, size)
    return pa.schema([schema.field(name) for name in columns]), tables


def mark_as_replacement(schema: pa.Schema, original_starts: list[int] | None) -> pa.Schema:
    """Mark a regrouped copy that replaces its original, so that it is cut into the same parts.

    Give the original's `group_starts` if a source that is not sampled would have been cut by them.
    """
    return schema.with_metadata({_ORIGINAL_GROUPS: json.dumps(original_starts)})


def is_replacement(file: pq.ParquetFile) -> bool:
    """Whether this is a regrouped copy that has replaced its original."""
    return _ORIGINAL_GROUPS in (file.schema_arrow.metadata or {})


def original_group_starts(file: pq.ParquetFile) -> list[int] | None:
    """The `group_starts` of the file that this one replaced, if parts are to be cut by them."""
    if not is_replacement(file):
        return None
    starts: list[int] | None = json.loads(file.schema_arrow.metadata[_ORIGINAL_GROUPS])
    return starts


def write_groups(
    target: io.RawIOBase | IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]
) -> None:
    """Write a Parquet file with a row group for each table, and each page compressed by itself."""
    with pq.ParquetWriter(target, schema, compression="zstd", write_statistics=False) as writer:
        for table in tables:
            writer.write_table(table)


def read_blocks(
    blob: Blob,
    blocks: Blocks,
    options: ReadOptions,
    origin: str,
    by_rows: bool = False,
    prefetch: bool = False,
) -> Iterator[RowBatch]:
    """The rows of some blocks. A block is a share of the row groups, or `by_rows`, of the rows.

    With `prefetch`, each block's wanted columns are fetched in one request, unless they lie apart.
    """
    with translate_errors(origin):
        source = Prefetched(blob)
        file = open_parquet(source)
        columns = present_columns(file.schema_arrow.names, options, origin)
        starts = group_starts(file)
        if by_rows:
            row_spans = blocks.spans(starts[-1])
        else:
            cuts = original_group_starts(file) or starts
            group_spans = blocks.spans(len(cuts) - 1)
            row_spans = [range(cuts[span.start], cuts[span.stop]) for span in group_spans]
        for rows in filter(None, row_spans):
            groups = range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
            if prefetch:
                source.fetch(_byte_ranges(file, groups, columns))
            yield from _read_rows(file, starts, groups, rows, columns, options)


def _byte_ranges(file: pq.ParquetFile, groups: range, columns: list[str]) -> list[range]:
    """Where these groups keep these columns. A gap is bridged if it costs less than a request."""
    nested_in = tuple(f"{name}." for name in columns)
    ranges = []
    for group in map(file.metadata.row_group, groups):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in columns or chunk.path_in_schema.startswith(nested_in):
                start = chunk.data_page_offset
                if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
                    start = chunk.dictionary_page_offset
                # Any other place is damage, which pyarrow reports when it comes to it.
                if start >= 0:
                    ranges.append(range(start, start + chunk.total_compressed_size))
    return joined_ranges(ranges, _LARGEST_GAP)


def group_starts(file: pq.ParquetFile) -> list[int]:
    """Each group's first row, then the number of rows."""
    counts = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
    return list(accumulate(counts, initial=0))


def _read_rows(
    file: pq.ParquetFile,
    starts: list[int],
    groups: range,
    rows: range,
    columns: list[str],
    options: ReadOptions,
) -> Iterator[RowBatch]:
    """Decode the row groups that hold these rows, and leave out their other rows."""
    position = starts[groups.start]
    for table in _tables(file, groups, columns, BATCH_SIZE):
        start = max(position, rows.start)
        stop = min(position + len(table), rows.stop)
        if start < stop:
            wanted = table.slice(start - position, stop - start)
            yield _batch(wanted, first_row=start, file_rows=starts[-1], options=options)
        position += len(table)


def _tables(
    file: pq.ParquetFile, groups: Iterable[int], columns: list[str] | None, size: int
) -> Iterator[pa.Table]:
    """The groups' rows, in tables of about `size` bytes."""
    for group in groups:
        metadata = file.metadata.row_group(group)
        row_size = metadata.total_byte_size // max(metadata.num_rows, 1)
        rows_at_once = min(max(size // max(row_size, 1), 1), _ROWS_AT_ONCE)
        held, held_size = [], 0
        for batch in file.iter_batches(rows_at_once, [group], columns, use_threads=False):
            held.append(batch)
            held_size += batch.get_total_buffer_size()
            if held_size >= size:
                yield pa.Table.from_batches(held)
                held, held_size = [], 0
        if held:
            yield pa.Table.from_batches(held)


def _batch(table: pa.Table, first_row: int, file_rows: int, options: ReadOptions) -> RowBatch:
    """A column becomes Python values only when it is asked for."""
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
    return RowBatch(
        offsets=offsets,
        lines=np.zeros_like(offsets),
        line_count=0,
        column=column,
        errors=errors,
        raw=raw,
        share=len(table) / file_rows,
    )


def _values(values: pa.ChunkedArray) -> list[Any]:
    """A column's values as JSON would have given them."""
    kind = values.type
    found: list[Any] = values.to_pylist(maps_as_pydicts="lossy")
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        # Some writers do not mark their strings as strings.
        return [None if value is None else value.decode() for value in found]
    if pa.types.is_nested(kind):
        return [_unpadded(value) for value in found]
    return found


def _unpadded(value: Any) -> Any:
    """A struct has every field that any row has; take out the nulls that pad this row."""
    if type(value) is dict:
        return {key: _unpadded(item) for key, item in value.items() if item is not None}
    if type(value) is list:
        return [_unpadded(item) for item in value]
    return value
