"""Megatron's indexed dataset: bare ids in `.bin`, and this layout in `.idx`.

    magic, version (u64), dtype code (u8), sequences S (u64), documents + 1 (u64)
    S lengths in tokens (i32), S byte offsets (i64), 0 and each document's last sequence (i64)

Cuvee writes one sequence a document.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16"}
_CODES = {name: code for code, name in _DTYPES.items()}
_ENTRIES_AT_ONCE = 2**20


class BadIndexError(ValueError):
    """Megatron would refuse this index, or misread it."""


@dataclass(frozen=True)
class Header:
    """The start of an `.idx` file, from which the places of its three arrays follow."""

    dtype: np.dtype[Any]
    sequences: int
    documents: int

    @property
    def offsets_at(self) -> int:
        return HEADER.size + 4 * self.sequences

    @property
    def documents_at(self) -> int:
        return HEADER.size + 12 * self.sequences

    @property
    def file_size(self) -> int:
        return self.documents_at + 8 * (self.documents + 1)


def index_pieces(lengths: NDArray[np.int32], dtype: np.dtype[Any]) -> Iterator[bytes]:
    """Compose the `.idx` file for documents of these lengths, in chunks small enough to hold."""
    count = len(lengths)
    starts = range(0, count, _ENTRIES_AT_ONCE)
    yield HEADER.pack(_MAGIC, _VERSION, _CODES[dtype.name], count, count + 1)
    for start in starts:
        yield lengths[start : start + _ENTRIES_AT_ONCE].astype("<i4").tobytes()
    written = 0
    for start in starts:
        sizes = lengths[start : start + _ENTRIES_AT_ONCE].astype("<i8") * dtype.itemsize
        yield (written + np.cumsum(sizes) - sizes).astype("<i8").tobytes()
        written += int(sizes.sum())
    for start in range(0, count + 1, _ENTRIES_AT_ONCE):
        yield np.arange(start, min(start + _ENTRIES_AT_ONCE, count + 1), dtype="<i8").tobytes()


def parse_header(data: bytes) -> Header:
    """Read the first bytes of an `.idx` file. Raises `BadIndexError` if they are no header."""
    if len(data) < HEADER.size or not data.startswith(_MAGIC):
        raise BadIndexError("the .idx file has no Megatron header")
    _, version, code, sequences, entries = HEADER.unpack_from(data)
    if version != _VERSION:
        raise BadIndexError(f"the .idx header has version {version}")
    if code not in _DTYPES or not entries:
        raise BadIndexError("the .idx header has no integer dtype or no document list")
    return Header(np.dtype(_DTYPES[code]).newbyteorder("<"), sequences, entries - 1)
