"""Finds out what a file holds under its compression and its encoding, and unwraps that."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from cuvee.core.errors import damaged_file
from cuvee.core.units import KIB, MIB
from cuvee.sources.readers import json_shape, plain_text, sniffing, tables
from cuvee.sources.readers.compression import compression_of, decompressed
from cuvee.sources.readers.jsonl import Positions, carried_offset
from cuvee.sources.readers.lines import ByteStream
from cuvee.sources.readers.options import ReadOptions
from cuvee.spec.listing import SourceFile
from cuvee.store.blobs import Blob
from cuvee.store.frames import Excerpt

_READ_SIZE = 4 * MIB
_TRACED_SIZE = 4 * KIB


@dataclass(frozen=True)
class Content:
    """What a file holds."""

    format: sniffing.Format
    stream: ByteStream
    """Its bytes, decompressed, and in UTF-8 if they are text."""
    is_wrapped: bool
    """Whether those differ from the file's own bytes."""
    origin: str
    """The file's address, for errors."""

    @property
    def is_columnar(self) -> bool:
        """Whether it is read as Parquet, and not as JSONL."""
        return self.format in ("parquet", "arrow")

    @property
    def positions(self) -> Positions:
        """How a row of the converted JSONL knows where it was in the file."""
        if self.format in ("table", "text"):
            return "carried"
        if self.format in ("jsonl", "jsonl with CR"):
            return "lines"
        return "offsets"

    def converted(self, options: ReadOptions) -> Iterator[bytes]:
        """JSONL for every kind of text. A columnar file is only unwrapped."""
        match self.format:
            case "json array":
                return json_shape.as_lines(self.stream(), in_array=True, origin=self.origin)
            case "json objects":
                return json_shape.as_lines(self.stream(), in_array=False, origin=self.origin)
            case "jsonl with CR":
                return (data.replace(b"\r", b"\n") for data in self.stream())
            case "table":
                return tables.table_records(self.stream, options, self.origin)
            case "text":
                return plain_text.text_records(self.stream, options)
            case _:
                return self.stream()

    def traced(self, options: ReadOptions, size: int) -> Iterator[Excerpt]:
        """What `converted` gives, with the range of the stream's `size` bytes that each is from."""
        if self.positions == "carried":
            return _traced_records(self.converted(options), size)
        return _traced_in_place(self.converted(options))


def _traced_in_place(chunks: Iterator[bytes]) -> Iterator[Excerpt]:
    start = 0
    for data in chunks:
        yield Excerpt(data, base_start=start, base_end=start + len(data))
        start += len(data)


def _traced_records(records: Iterator[bytes], size: int) -> Iterator[Excerpt]:
    """Runs of records, each of which reaches to the offset that the next one carries."""
    held = bytearray()
    start = 0
    for record in records:
        if len(held) >= _TRACED_SIZE:
            end = carried_offset(record)
            yield Excerpt(bytes(held), base_start=start, base_end=end)
            held.clear()
            start = end
        held += record
    yield Excerpt(bytes(held), base_start=start, base_end=size)


def content_of(blob: Blob, file: SourceFile) -> Content:
    """Recognise a file by its first bytes. It is an error if it is not data."""
    stream: ByteStream = partial(unpacked, blob, file)
    head = _head(stream)
    is_wrapped = has_compression(blob)
    if encoding := sniffing.wide_encoding(head):
        stream = partial(_as_utf8, stream, encoding, file.uri)
        head = _head(stream)
        is_wrapped = True
    return Content(sniffing.content_format(head, file.name, file.uri), stream, is_wrapped, file.uri)


def has_compression(blob: Blob) -> bool:
    """Whether a file is compressed, whatever its name says."""
    return compression_of(blob.read(0, sniffing.HEAD_SIZE)) is not None


def has_one_compression(blob: Blob, file: SourceFile) -> bool:
    """Whether a file is compressed, and its decompressed bytes would be read just as it is."""
    return has_compression(blob) and compression_of(_head(partial(unpacked, blob, file))) is None


def unpacked(blob: Blob, file: SourceFile) -> Iterator[bytes]:
    """A file's bytes, decompressed if they are compressed."""
    # The head on its own, because that is often all that is wanted.
    head = blob.read(0, sniffing.HEAD_SIZE)
    starts = range(sniffing.HEAD_SIZE, blob.size, _READ_SIZE)
    chunks = chain([head], (blob.read(start, start + _READ_SIZE) for start in starts))
    codec = compression_of(head)
    return decompressed(chunks, codec, file.uri) if codec else chunks


def _head(stream: ByteStream) -> bytes:
    head = b""
    for data in stream():
        head += data
        if len(head) >= sniffing.HEAD_SIZE:
            break
    return head[: sniffing.HEAD_SIZE]


def _as_utf8(stream: ByteStream, encoding: str, origin: str) -> Iterator[bytes]:
    # Half a surrogate pair passes through, so that it costs its row and not the file.
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        for data in stream():
            yield decoder.decode(data).encode(errors="surrogatepass")
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeDecodeError as error:
        raise damaged_file(origin, f"its {encoding} has {error.reason}") from None
