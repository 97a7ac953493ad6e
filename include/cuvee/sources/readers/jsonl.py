"""Reads JSONL by byte range. Values keep their JSON types: nothing is inferred across rows."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from cuvee.core.units import KIB
from cuvee.sources.readers.json_shape import DEEPEST, too_deep_lines
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.readers.rows import BATCH_SIZE, RowBatch
from cuvee.spec.reasons import Dropped, RowError
from cuvee.store.blobs import Blob

# Read only this far past a block at first, or a small sample would download several times its size.
_FIRST_OVERRUN = 2 * KIB
_PADDING = re.compile("[ \t\r\0\x1a\x1e\ufeff]*")
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# Columns that rewritten CSV and text carry along.
OFFSET, LINE, ERROR = "cuvee:offset", "cuvee:line", "cuvee:error"
_CARRIED = re.compile(r'"cuvee:error": ?"\w+",?|, ?"cuvee:(offset|line)": ?\d+')
_lenient = json.JSONDecoder(strict=False)

# Where a run of whole lines starts, and its bytes. None stands for one line that is too long.
LineChunk = tuple[int, bytes | None]


def line_chunks(blob: Blob, start: int, end: int, longest: int) -> Iterator[LineChunk]:
    """The lines that start in `[start, end)`, in runs without their last newline."""
    # A line starts here only if the byte before is a newline.
    position = max(start - 1, 0)
    line_start = None if start else 0
    held: list[bytes] = []
    overrun = _FIRST_OVERRUN
    while position < blob.size and (position if line_start is None else line_start) < end:
        if position < end:
            stop = min(position + BATCH_SIZE, end + overrun)
        else:
            stop, overrun = position + overrun, min(overrun * 2, BATCH_SIZE)
        data = blob.read(position, stop)
        if line_start is None or position - line_start > longest:
            # Pass over the tail of an earlier block's line, or of one too long to hold.
            held = []
            skip = data.find(b"\n") + 1
            if skip and line_start is not None:
                yield line_start, None
            if not skip:
                position += len(data)
                continue
            line_start = position = position + skip
            data = data[skip:]
            if line_start >= end:
                return
        cut = data.find(b"\n", max(end - 1 - position, 0))
        cut = data.rfind(b"\n") if cut < 0 else cut
        if cut >= 0:
            yield line_start, b"".join([*held, memoryview(data)[:cut]])
            line_start, held = position + cut + 1, []
        held.append(data[cut + 1 :])
        position += len(data)
    if line_start is not None and line_start < min(end, blob.size):
        yield line_start, None if position - line_start > longest else b"".join(held)


def parse_chunk(
    chunk: LineChunk, options: ReadOptions, file_size: int, places: str = "lines"
) -> RowBatch:
    """`places` is `lines`, `offsets` if lines mean nothing, or `carried` if rows name their own."""
    start, data = chunk
    columns = (*options.columns, OFFSET, LINE, ERROR) if places == "carried" else options.columns
    lines = [b""] if data is None else data.split(b"\n")
    sizes = np.fromiter(map(len, lines), np.int64, len(lines))
    starts, numbers = np.cumsum(sizes + 1) - sizes - 1, np.arange(1, len(lines) + 1)
    too_large = [0] if data is None else np.flatnonzero(sizes > options.longest).tolist()
    refused = dict.fromkeys(too_deep_lines(data or b"", starts, lines), _TOO_DEEP)
    refused |= dict.fromkeys(too_large, _TOO_LARGE)
    errors: dict[int, RowError] = {}
    try:
        records = None if refused else list(map(_record_type(columns)[1], lines))
    except _DECODE_ERRORS:
        records = None
    if records is None:
        records, found = _line_by_line(lines, columns, refused, errors)
        starts, numbers = starts[found[:, 0]] + found[:, 1], numbers[found[:, 0]]

    def column(name: str) -> list[Any]:
        return list(map(attrgetter(f"c{columns.index(name)}"), records))

    batch = RowBatch(
        offsets=start + starts,
        lines=numbers if places == "lines" else np.zeros_like(numbers),
        line_count=len(lines) if places == "lines" else 0,
        column=column,
        errors=errors,
        raw=lambda row: lines[numbers[row] - 1].decode(errors="replace"),
        share=len(data or b"") / file_size,
    )
    return _at_carried_places(batch) if places == "carried" else batch


def _line_by_line(
    lines: list[bytes],
    columns: tuple[str, ...],
    refused: dict[int, RowError],
    errors: dict[int, RowError],
) -> tuple[list[Any], NDArray[np.int64]]:
    """The records, and each one's line and offset within it. Adds to `errors`."""
    blank = _record_type(columns)[0]()
    records: list[Any] = []
    places = []
    for index, line in enumerate(lines):
        for shift, row in [(0, refused[index])] if index in refused else _rows(line, columns):
            if isinstance(row, RowError):
                errors[len(records)] = row
            records.append(blank if isinstance(row, RowError) else row)
            places.append((index, shift))
    return records, np.array(places, np.int64).reshape(-1, 2)


def _at_carried_places(batch: RowBatch) -> RowBatch:
    for row, reason in enumerate(batch.column(ERROR)):
        if reason:
            batch.errors[row] = RowError(Dropped(reason))
    offsets, lines = (
        np.array([at or 0 for at in batch.column(name)], np.int64) for name in (OFFSET, LINE)
    )
    return replace(
        batch, offsets=offsets, lines=lines, raw=lambda row: _CARRIED.sub("", batch.raw(row))
    )


_TOO_DEEP = RowError(Dropped.NESTED_TOO_DEEPLY, f"more than {DEEPEST} levels")
_TOO_LARGE = RowError(Dropped.RECORD_TOO_LARGE, "longer than `max_record_size`")


@lru_cache
def _record_type(columns: tuple[str, ...]) -> tuple[Any, Callable[[bytes], Any]]:
    """A struct of the wanted columns alone, so that the parser skips the others."""
    names = {f"c{index}": column for index, column in enumerate(columns)}
    fields = [(name, Any, None) for name in names]
    record = msgspec.defstruct("Record", fields, rename=names, gc=False)
    return record, msgspec.json.Decoder(record).decode


def _rows(line: bytes, columns: tuple[str, ...]) -> Iterator[tuple[int, Any]]:
    """Each record or error in a line, and where in the line it starts.

    Python's parser takes what the fast one refuses: NaN, padding, and records glued together.
    Bytes that are not UTF-8 become surrogates, which drop the row only if they are in its content.
    """
    if not line or line.isspace():
        return
    record, decode = _record_type(columns)
    try:
        yield 0, decode(line)
        return
    except _DECODE_ERRORS:
        text = line.decode(errors="surrogateescape")
    found: list[tuple[int, Any]] = []
    position = shift = counted = 0
    while (position := _PADDING.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        shift += len(text[counted:position].encode(errors="surrogateescape"))
        counted = position
        try:
            value, position = _lenient.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            # Some of its messages lead up to a position.
            detail = getattr(error, "msg", "").removesuffix(" at").removesuffix(" starting")
            found.append((shift, RowError(Dropped.INVALID_JSON, detail)))
            break
        if not isinstance(value, dict):
            found.append((shift, RowError(Dropped.INVALID_JSON, "not a JSON object")))
            break
        found.append((shift, record(*map(value.get, columns))))
    if not found and "\0" in text:
        # A crash can leave zeros where rows were.
        found.append((0, RowError(Dropped.INVALID_JSON, "only NUL bytes")))
    yield from found
