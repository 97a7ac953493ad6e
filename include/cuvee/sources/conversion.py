"""Turns any file into one of the two forms that can be cut: JSONL in UTF-8, or Parquet."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from cuvee.core.errors import damaged_file
from cuvee.core.units import MIB
from cuvee.sources.cuts import block_size
from cuvee.sources.readers import json_shape, plain_text, sniffing, tables
from cuvee.sources.readers.compression import compression_of, decompressed
from cuvee.sources.readers.options import ReadOptions, present_columns
from cuvee.spec.listing import SourceFile
from cuvee.store.blobs import Blob, BlobReader

_READ_SIZE = 4 * MIB
_ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class Content:
    """What a file holds under its compression and encoding."""

    format: str
    pieces: Callable[[], Iterator[bytes]]
    is_wrapped: bool

    @property
    def is_columnar(self) -> bool:
        return self.format in ("parquet", "arrow")

    @property
    def places(self) -> str:
        """How rows of the JSONL form know where they came from. See `jsonl.parse_run`."""
        if self.format in ("table", "text"):
            return "carried"
        return "lines" if self.format.startswith("jsonl") else "offsets"


def unpacked(blob: Blob, file: SourceFile) -> Iterator[bytes]:
    """A file's bytes, decompressed if they are compressed."""
    # The head on its own, because that is often all that is wanted.
    head = blob.read(0, sniffing.HEAD_SIZE)
    starts = range(sniffing.HEAD_SIZE, blob.size, _READ_SIZE)
    pieces = chain([head], (blob.read(start, start + _READ_SIZE) for start in starts))
    return decompressed(pieces, codec, file.uri) if (codec := compression_of(head)) else pieces


def content_of(blob: Blob, file: SourceFile) -> Content:
    pieces: Callable[[], Iterator[bytes]] = partial(unpacked, blob, file)
    head, is_compressed = _head(pieces()), bool(compression_of(blob.read(0, sniffing.HEAD_SIZE)))
    if encoding := sniffing.wide_encoding(head):
        wide = pieces
        pieces = lambda: _as_utf8(wide(), encoding, file.uri)  # noqa: E731
        head = _head(pieces())
    form = sniffing.content_format(head, file.name, file.uri)
    return Content(form, pieces, is_compressed or bool(encoding))


def rewritten(content: Content, options: ReadOptions, origin: str) -> Iterator[bytes]:
    """JSONL for every kind of text; a columnar file is only unwrapped."""
    convert: dict[str, Callable[[], Iterator[bytes]]] = {
        "json array": lambda: json_shape.as_lines(content.pieces(), True, origin),
        "json objects": lambda: json_shape.as_lines(content.pieces(), False, origin),
        "jsonl with CR": lambda: (piece.replace(b"\r", b"\n") for piece in content.pieces()),
        "table": partial(tables.table_records, content.pieces, options, origin),
        "text": partial(plain_text.text_records, content.pieces, options),
    }
    return convert.get(content.format, content.pieces)()


def regroup(blob: Blob, form: str, options: ReadOptions, target: io.RawIOBase, origin: str) -> None:
    """Copy the wanted columns of a Parquet or Arrow file into Parquet with small row groups."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from cuvee.sources.readers import parquet

    with parquet.translate_errors(origin):
        if form == "parquet":
            file = parquet.open_parquet(blob)
            schema, size = file.schema_arrow, block_size(sum(parquet.group_sizes(file)))
            present = present_columns(schema.names, options, origin)
            slices = parquet.tables(file, range(file.num_row_groups), present, size)
        else:
            schema, batches = _arrow_batches(blob, origin)
            present = present_columns(schema.names, options, origin)
            slices = _slices((batch.select(present) for batch in batches), block_size(blob.size))
        schema = pa.schema([schema.field(name) for name in present])
        with pq.ParquetWriter(target, schema, compression="lz4", write_statistics=False) as writer:
            for table in slices:
                writer.write_table(table)


def schema_names(blob: Blob, form: str, origin: str) -> list[str]:
    """The columns of a Parquet or Arrow file."""
    from cuvee.sources.readers import parquet

    with parquet.translate_errors(origin):
        if form == "parquet":
            return list(parquet.open_parquet(blob).schema_arrow.names)
        return list(_arrow_batches(blob, origin)[0].names)


def _arrow_batches(blob: Blob, origin: str) -> tuple[Any, Iterable[Any]]:
    import pyarrow as pa

    if blob.read(0, sniffing.HEAD_SIZE).startswith(b"ARROW1"):
        file = pa.ipc.open_file(BlobReader(blob))
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    # A stream that is cut between two batches reads without complaint.
    if blob.read(max(blob.size - len(_ARROW_END), 0), blob.size) != _ARROW_END:
        raise damaged_file(origin, "its Arrow stream does not end")
    stream = pa.ipc.open_stream(io.BufferedReader(BlobReader(blob), _READ_SIZE))
    return stream.schema, stream


def _slices(batches: Iterable[Any], size: int) -> Iterator[Any]:
    import pyarrow as pa

    for batch in batches:
        batch.validate()
        step = max(len(batch) * size // max(batch.nbytes, 1), 1)
        for start in range(0, len(batch), step):
            yield pa.Table.from_batches([batch.slice(start, step)])


def _head(pieces: Iterator[bytes]) -> bytes:
    head = b""
    while len(head) < sniffing.HEAD_SIZE and (piece := next(pieces, None)) is not None:
        head += piece
    return head[: sniffing.HEAD_SIZE]


def _as_utf8(pieces: Iterator[bytes], encoding: str, origin: str) -> Iterator[bytes]:
    # Half a surrogate pair passes through, so that it costs its row and not the file.
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        for piece in pieces:
            yield decoder.decode(piece).encode(errors="surrogatepass")
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeDecodeError as error:
        raise damaged_file(origin, f"its {encoding} has {error.reason}") from None
