"""One pass over any Megatron pair."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.outputs.megatron.index import HEADER, BadIndexError, Header, parse_header
from cuvee.parts import ledger as ledgers
from cuvee.store import Store
from cuvee.store.blobs import StoredBlob

_ENTRIES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Scan:
    """What one pass over a `.bin/.idx` pair found."""

    header: Header
    lengths: NDArray[np.int32]
    lowest_id: int
    highest_id: int
    bin_hash: str
    idx_sha256: str

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))


@dataclass(frozen=True)
class ScannedDocuments:
    """What a `.bin` file holds for some neighbouring documents."""

    lengths: NDArray[np.int32]
    last_ids: NDArray[Any]
    id_sums: NDArray[np.uint32]


def scan_pair(
    store: Store,
    prefix: str,
    advance: ProgressCallback = no_progress,
    new_hasher: Callable[[], Any] = hashlib.sha256,
    inspect: Callable[[ScannedDocuments], object] | None = None,
) -> Scan:
    """Read any Megatron pair. Raises `BadIndexError` if its two files do not fit together.

    `inspect` is shown all the documents in order, some at a time. Only their lengths are kept.
    """
    header, lengths, idx_sha256 = _read_index(store, f"{prefix}.idx")
    key = f"{prefix}.bin"
    size = store.size(key)
    listed = int(lengths.sum(dtype=np.int64)) * header.dtype.itemsize
    if size != listed:
        raise BadIndexError(f"the .bin file has {size:,} bytes, but the index lists {listed:,}")
    if not size:
        raise BadIndexError("the .bin file is empty, and Megatron cannot map it")
    hasher, lows, highs = new_hasher(), [], []

    def read_ids(start: int, end: int) -> Iterator[NDArray[Any]]:
        for data in store.read_back(key, start, end):
            ids = np.frombuffer(data, header.dtype)
            lows.append(int(ids.min()))
            highs.append(int(ids.max()))
            hasher.update(data)
            yield ids
            advance(ids.nbytes)

    start = 0
    for first in range(0, len(lengths), _ENTRIES_AT_ONCE):
        some = lengths[first : first + _ENTRIES_AT_ONCE]
        end = start + int(some.sum(dtype=np.int64)) * header.dtype.itemsize
        documents = _documents(some, read_ids(start, end), header.dtype)
        if inspect:
            inspect(documents)
        start = end
    return Scan(
        header=header,
        lengths=lengths,
        lowest_id=min(lows),
        highest_id=max(highs),
        bin_hash=hasher.hexdigest(),
        idx_sha256=idx_sha256,
    )


def _documents(
    lengths: NDArray[np.int32], chunks: Iterator[NDArray[Any]], dtype: np.dtype[Any]
) -> ScannedDocuments:
    """Go through the ids of documents of these lengths, which come in chunks cut anywhere."""
    last_positions = np.cumsum(lengths, dtype=np.int64) - 1
    last_ids, sums = np.zeros(len(lengths), dtype), np.zeros(len(lengths), np.uint32)
    position = 0
    for ids in chunks:
        first, stop = np.searchsorted(last_positions, [position, position + len(ids)])
        last_ids[first:stop] = ids[last_positions[first:stop] - position]
        # Each document's ids within this chunk. The last one goes on in the next chunk.
        counts = np.diff(last_positions[first:stop] + 1 - position, prepend=0, append=len(ids))
        # The same sums, without a copy.
        unsigned = ids.view(np.uint32) if dtype == np.int32 else ids
        sums[first : stop + 1] += ledgers.id_sums(unsigned, counts)[: len(sums) - first]
        position += len(ids)
    return ScannedDocuments(lengths, last_ids, sums)


def _read_index(store: Store, key: str) -> tuple[Header, NDArray[np.int32], str]:
    """Check that an `.idx` file agrees with itself, and give its header, lengths and SHA-256."""
    blob = StoredBlob(store, key)
    header = parse_header(blob.read(0, HEADER.size))
    # Multimodal indexes end with one byte for each sequence.
    if blob.size not in (header.file_size, header.file_size + header.sequences):
        raise BadIndexError(f"the .idx file has {blob.size:,} bytes, not {header.file_size:,}")
    lengths = np.frombuffer(blob.read(HEADER.size, header.offsets_at), "<i4")
    if lengths.min(initial=0) < 0:
        raise BadIndexError("the index holds a negative length")

    def entries(at: int, start: int, count: int) -> NDArray[np.int64]:
        stop = min(start + _ENTRIES_AT_ONCE + 1, count)
        return np.frombuffer(blob.read(at + 8 * start, at + 8 * stop), "<i8")

    # Chunks overlap by one entry, so each can be checked on its own.
    for start in range(0, header.sequences, _ENTRIES_AT_ONCE):
        offsets = entries(header.offsets_at, start, header.sequences)
        sizes = lengths[start : start + len(offsets) - 1].astype(np.int64) * header.dtype.itemsize
        if (start == 0 and offsets[0]) or not np.array_equal(np.diff(offsets), sizes):
            raise BadIndexError("the index's offsets do not follow from its lengths")
    for start in range(0, header.documents + 1, _ENTRIES_AT_ONCE):
        marks = entries(header.documents_at, start, header.documents + 1)
        is_last = start + len(marks) == header.documents + 1
        wrong_ends = (start == 0 and marks[0]) or (is_last and marks[-1] != header.sequences)
        if wrong_ends or (np.diff(marks) < 0).any():
            raise BadIndexError("the index's documents do not cover its sequences in order")
    hasher = hashlib.sha256()
    for data in store.stream(key):
        hasher.update(data)
    return header, lengths, hasher.hexdigest()
