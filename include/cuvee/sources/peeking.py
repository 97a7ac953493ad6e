"""The first rows of a file, at the cost of a few megabytes unless it is a tar."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from cuvee.core.errors import SourceError
from cuvee.core.units import MIB
from cuvee.sources import conversion, reading
from cuvee.sources.cuts import content_size, parts_in_input_order
from cuvee.sources.locations.blobs import open_blob
from cuvee.sources.names import named_format
from cuvee.sources.readers import jsonl, tables
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.readers.rows import RowBatch
from cuvee.spec.listing import SourceFile
from cuvee.store import Store
from cuvee.store.blobs import Blob

_PEEK_SIZE = MIB
# Each of them is a request.
_MOST_GROUPS = 16
_ROWS_FOR_NAMES = 100


@dataclass(frozen=True)
class _InMemory:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, start: int, end: int) -> bytes:
        return self.data[start:end]


def peek(store: Store, file: SourceFile, options: ReadOptions) -> Iterator[RowBatch]:
    """Each batch's `share` says how much of the file it stands for."""
    if options.field_paths and named_format(file.name) == "tar":
        # Its samples are known only once all of it has been listed.
        batches = reading.read_part(store, next(parts_in_input_order([file])), options)
    else:
        batches = reading.with_any_media(_first_rows(store, file, options), store, file, options)
    return islice(batches, 1 if options.medium else None)


def column_names(store: Store, file: SourceFile, options: ReadOptions) -> list[str]:
    """What a file's schema, header or first rows have, for suggesting a name. It may be empty."""
    if named_format(file.name) != "tar":
        blob = open_blob(store, file)
        content = conversion.content_of(blob, file)
        if content.format == "table":
            return tables.header_names(content.pieces, options, file.uri)
        if content.is_columnar and not content.is_wrapped:
            return conversion.schema_names(blob, content.format, file.uri)
    names: dict[str, None] = {}
    for batch in islice(peek(store, file, options), 1):
        for row in range(min(len(batch), _ROWS_FOR_NAMES)):
            with suppress(ValueError, TypeError, RecursionError):
                names |= dict.fromkeys(dict(json.loads(batch.raw(row))))
    return list(names)


def _first_rows(store: Store, file: SourceFile, options: ReadOptions) -> Iterator[RowBatch]:
    blob, share = open_blob(store, file), 1.0
    content = conversion.content_of(blob, file)
    if content.is_columnar:
        if content.is_wrapped or content.format != "parquet":
            # These cannot be read from their start alone.
            blob = reading.make_splittable(store, file, options, sampled=False).blob
        covered = 0.0
        for batch in islice(reading.parquet_batches(blob, file, options), _MOST_GROUPS):
            yield batch
            if (covered := covered + batch.share * content_size(file)) >= _PEEK_SIZE:
                break
        return
    if content.is_wrapped or content.format != "jsonl":
        blob, share = _rewritten_start(blob, file, options)
    for chunk in jsonl.line_chunks(blob, 0, min(_PEEK_SIZE, blob.size), options.longest):
        batch = jsonl.parse_chunk(chunk, options, blob.size, content.places)
        yield replace(batch, share=batch.share * share)


def _rewritten_start(blob: Blob, file: SourceFile, options: ReadOptions) -> tuple[Blob, float]:
    start, data = _InMemory(blob.read(0, _PEEK_SIZE)), bytearray()
    is_all = start.size == blob.size
    try:
        for piece in conversion.rewritten(conversion.content_of(start, file), options, file.uri):
            data += piece
            if len(data) > 64 * _PEEK_SIZE:
                is_all = False
                break
    except SourceError:
        # Otherwise it was cut short by us, not by its writer.
        if is_all or not data:
            raise
    # The last record may be whole as JSON and still be only the start of its row.
    end = len(data) if is_all else data.rfind(b"\n", 0, -1) + 1
    return _InMemory(bytes(data[:end])), start.size / blob.size
