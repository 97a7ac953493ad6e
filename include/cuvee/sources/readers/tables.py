"""Reads CSV and TSV, as programs and spreadsheets save them, into JSONL."""

import importlib.util
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

from cuvee.core.errors import SourceError
from cuvee.core.units import MIB
from cuvee.sources.readers.jsonl import ERROR, carried_record
from cuvee.sources.readers.lines import PADDING, ByteStream, Lines
from cuvee.sources.readers.options import ReadOptions, missing_column, repeated_column
from cuvee.spec.reasons import Dropped

_SEPARATORS = (",", ";", "\t", "|")
# A file with one column has no separator, and its commas are text.
_NO_SEPARATOR = "\x1f"
_ROWS_ABOVE_HEADER = 30
_LONGEST_CELL = 64 * MIB
_NOT_UTF8 = re.compile("[\udc80-\udcff]")

# Each row's offset, first line and cells.
Rows = Iterator[tuple[int, int, list[str]]]


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    is_spaced: bool
    """A space follows each separator, and is no part of the cell."""
    cells: list[str]

    @property
    def width(self) -> int:
        return len(_trimmed(self.cells))


class _TableError(SourceError):
    """The rest of the file cannot be told apart into cells."""


def table_records(stream: ByteStream, options: ReadOptions, origin: str) -> Iterator[bytes]:
    header = _find_header(stream, options, origin)
    rows, is_quoted = partial(_rows, stream, options, header, origin), options.quoted_cells
    if is_quoted is None:
        is_quoted = header.separator != "\t" or _tsv_is_quoted(rows, header, origin)
    names = [_folded(name) for name in header.cells]
    places = {
        column: names.index(_folded(column))
        for column in options.columns
        if _folded(column) in names
    }
    for column in places:
        if names.count(_folded(column)) > 1:
            raise repeated_column(origin, column)
    titles = _trimmed(header.cells)
    for offset, line, cells in rows(is_quoted):
        if line == header.line or not _trimmed(cells):
            continue
        if sum(map(len, cells)) > options.longest:
            yield carried_record(offset, line, {ERROR: Dropped.RECORD_TOO_LARGE.value})
        elif line < header.line or _trimmed(cells) == titles:
            yield carried_record(offset, line, {ERROR: Dropped.HEADER_ROW.value, "cells": cells})
        elif len(cells) < len(titles) or any(map(str.strip, cells[len(names) :])):
            # A stray separator would move text into the wrong column.
            yield carried_record(
                offset, line, {ERROR: Dropped.WRONG_CELL_COUNT.value, "cells": cells}
            )
        else:
            yield carried_record(offset, line, {column: cells[at] for column, at in places.items()})


def header_names(stream: ByteStream, options: ReadOptions, origin: str) -> list[str]:
    return [name.strip() for name in _trimmed(_find_header(stream, options, origin).cells)]


def _find_header(stream: ByteStream, options: ReadOptions, origin: str) -> Header:
    """The first row that names the content column, below any titles."""
    wanted = {_folded(name) for name in options.content_columns}
    top = [line or "" for line in islice(Lines(stream(), MIB), _ROWS_ABOVE_HEADER)]
    found: list[Header] = []
    widest: list[str] = []
    for number, line in enumerate(top, start=1):
        splits = [(mark, _split(line, mark)) for mark in (_NO_SEPARATOR, *_SEPARATORS)]
        splits.sort(key=lambda split: -len(split[1]))
        naming = (split for split in splits if wanted & set(map(_folded, split[1])))
        for mark, cells in islice(naming, 1):
            is_spaced = mark != "\t" and 0 < line.count(mark) == line.count(f"{mark} ")
            found.append(Header(number, mark, is_spaced, cells))
        widest = max(widest, _trimmed(splits[0][1]), key=len)
    if not found:
        raise missing_column(origin, options, [name[:40] for name in widest])
    # A title may be the column's name. Then the first row of several cells is the header.
    if found[0].width == 1:
        for header in found[1:2]:
            above = [_split(line, header.separator) for line in top[: header.line - 1]]
            below = [_split(line, header.separator) for line in top[header.line :][:1]]
            is_table = header.width > 1 and [len(row) for row in below] == [len(header.cells)]
            if is_table and not header.is_spaced and all(len(_trimmed(r)) < 2 for r in above):
                return header
    return found[0]


def _tsv_is_quoted(rows: Callable[[bool], Rows], header: Header, origin: str) -> bool:
    """Spreadsheets quote the cells of a TSV file; most other writers leave quotes as they are."""
    hint = (
        "set the source's `quoted_cells`: true if a spreadsheet wrote it, false if quotes are text"
    )
    try:
        spanning = (line for _, line, cells in rows(True) if "\n" in "".join(cells))
        first_spanning = min(spanning, default=None)
    except _TableError as error:
        if _shows_quoting(rows(False), header):
            raise SourceError(f"{error.message}; the file may be cut short", hint) from None
        return False
    if first_spanning and not _shows_quoting(rows(False), header):
        message = f"{origin}, line {first_spanning}: a quote opens a cell that swallows whole rows"
        raise SourceError(message, hint)
    return True


def _shows_quoting(unquoted: Rows, header: Header) -> bool:
    """Whether a row, read as if quotes were text, has what only a quoting writer leaves."""
    is_open = False
    for _, line, cells in unquoted:
        quoted = [cell for cell in cells if cell.startswith('"')]
        insides = (cell[1:-1] for cell in quoted if cell.endswith('"'))
        if any('""' in text and '"' not in text.replace('""', "") for text in insides):
            return True
        was_open, is_open = is_open, any(cell.count('"') % 2 for cell in quoted)
        if (was_open or is_open) and line > header.line and len(cells) != len(header.cells):
            return True
    return False


def _rows(
    stream: ByteStream, options: ReadOptions, header: Header, origin: str, is_quoted: bool
) -> Rows:
    lines = Lines(stream(), _longest_cell(options))
    csv = _own_csv(_longest_cell(options))

    def checked() -> Iterator[str]:
        for line in lines:
            if line is None:
                raise csv.Error("the line is longer than `max_record_size`")
            if not line.isascii() and _NOT_UTF8.search(line):
                message = f"{origin} is not UTF-8 at line {lines.number}"
                raise SourceError(message, "save it again as `CSV UTF-8`")
            text = line.rstrip("\r\n")
            yield text.strip(PADDING) + line[len(text) :]

    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    dialect: dict[str, Any] = {"delimiter": header.separator, "skipinitialspace": header.is_spaced}
    offset, line = 0, 1
    try:
        for cells in csv.reader(checked(), quoting=quoting, strict=True, **dialect):
            yield offset, line, cells
            offset, line = lines.offset, lines.number + 1
    except csv.Error as error:
        hint = 'a cell that starts with a quote must end with one, and write any inside it as ""'
        raise _TableError(f"{origin}, line {line}: {error}", hint) from None


@cache
def _own_csv(longest_cell: int) -> Any:
    """A private instance of the parser behind `csv`, with its own limit on the size of a cell.

    The limit is a setting of the module, so on `csv` itself it would hold for the whole process.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(longest_cell)
    return module


def _longest_cell(options: ReadOptions) -> int:
    """A row past `max_record_size` is dropped, but to find its end it has to be parsed."""
    return max(options.longest, _LONGEST_CELL)


def _split(line: str, separator: str) -> list[str]:
    text = line.rstrip("\r\n").strip(PADDING)
    return next(
        _own_csv(_LONGEST_CELL).reader([text], delimiter=separator, skipinitialspace=True), []
    )


def _folded(name: str) -> str:
    return name.strip("\ufeff").strip().casefold()


def _trimmed(cells: list[str]) -> list[str]:
    """Spreadsheets pad rows with empty cells."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
