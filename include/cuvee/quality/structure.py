"""Reads shards and ledgers back, and says what is wrong with them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from cuvee.formats import ledger as ledgers
from cuvee.formats.megatron import HEADER, BadIndexError, Header, parse_header
from cuvee.sources.blobs import StoredBlob
from cuvee.spec.errors import StoreError
from cuvee.spec.identity import digest
from cuvee.spec.manifest import SPLITS, Ledger, Shard, TokenizerEntry
from cuvee.store import MissingKeyError, Store

Advance = Callable[[int], object]
_Columns = dict[str, NDArray[Any]]
_DOCUMENT_COLUMNS = ("tokens", "id_sum", "eod")
_ENTRIES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Scan:
    """What one pass over a `.bin/.idx` pair found."""

    header: Header
    lengths: NDArray[np.int32]
    last_ids: NDArray[Any]
    id_sums: NDArray[np.uint32]
    lowest_id: int
    highest_id: int
    bin_hash: str
    idx_sha256: str

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))


def witness(shard: Shard, bin_blake3: str) -> str:
    """Ties a shard's record to the bytes that its SHA-256 was taken over.

    Checking those bytes by BLAKE3 spares a build the second SHA-256, which can cost a fifth of it.
    """
    return digest(shard, bin_blake3)


def scan_pair(
    store: Store,
    prefix: str,
    advance: Advance = lambda size: None,
    new_hasher: Callable[[], Any] = hashlib.sha256,
) -> Scan:
    """Read any Megatron pair. Raises `BadIndexError` if its two files do not fit together."""
    header, lengths, idx_sha256 = _read_index(store, f"{prefix}.idx")
    last_positions = np.cumsum(lengths, dtype=np.int64) - 1
    size = StoredBlob(store, f"{prefix}.bin").size
    listed = int(lengths.sum(dtype=np.int64)) * header.dtype.itemsize
    if size != listed:
        raise BadIndexError(f"the .bin file has {size:,} bytes, but the index lists {listed:,}")
    if not size:
        raise BadIndexError("the .bin file is empty, and Megatron cannot map it")
    hasher, last_ids = new_hasher(), np.zeros(len(lengths), header.dtype)
    sums = np.zeros(len(lengths), np.uint32)
    position, lows, highs = 0, [], []
    for data in store.stream(f"{prefix}.bin"):
        hasher.update(data)
        ids = np.frombuffer(data, header.dtype)
        first, stop = np.searchsorted(last_positions, [position, position + len(ids)])
        last_ids[first:stop] = ids[last_positions[first:stop] - position]
        # The last stretch belongs to a document that goes on in the next piece.
        stretches = np.diff(last_positions[first:stop] + 1 - position, prepend=0, append=len(ids))
        sums[first : stop + 1] += ledgers.id_sums(ids, stretches)[: len(sums) - first]
        lows.append(int(ids.min()))
        highs.append(int(ids.max()))
        position += len(ids)
        advance(len(data))
    return Scan(
        header, lengths, last_ids, sums, min(lows), max(highs), hasher.hexdigest(), idx_sha256
    )


def _read_index(store: Store, key: str) -> tuple[Header, NDArray[np.int32], str]:
    blob = StoredBlob(store, key)
    header = parse_header(blob.read(0, HEADER.size))
    # Multimodal indexes end with one byte for each sequence.
    if blob.size not in (header.file_size, header.file_size + header.sequences):
        raise BadIndexError(f"the .idx file has {blob.size:,} bytes, not {header.file_size:,}")
    lengths = np.frombuffer(blob.read(HEADER.size, header.offsets_at), "<i4")
    if (lengths < 0).any():
        raise BadIndexError("the index holds a negative length")

    def entries(at: int, start: int, count: int) -> NDArray[np.int64]:
        stop = min(start + _ENTRIES_AT_ONCE + 1, count)
        return np.frombuffer(blob.read(at + 8 * start, at + 8 * stop), "<i8")

    # Pieces overlap by one entry, so each can be checked on its own.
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


def check_written(
    store: Store,
    ledger: Ledger,
    shards: list[Shard],
    tokenizer: TokenizerEntry | None,
    advance: Advance = lambda size: None,
    witnesses: Collection[str] = (),
) -> list[str]:
    """Check a ledger and its shards against their records, and against each other."""
    problems: list[str] = []
    try:
        documents = _ledger_documents(store, ledger)
    except StoreError as error:
        documents = None
        problems.append(error.message)
    for shard in shards:
        assert tokenizer
        try:
            scan = scan_pair(store, shard.prefix, advance, blake3 if witnesses else hashlib.sha256)
            same = scan.bin_hash == shard.bin_sha256 or witness(shard, scan.bin_hash) in witnesses
            found = [] if same else ["the .bin file does not match its hash"]
            found += _against_record(scan, shard, tokenizer.vocab_size)
            if documents is not None:
                found += _against_ledger(scan, documents[shard.split], tokenizer.eod_id)
        except (BadIndexError, MissingKeyError) as error:
            found = [getattr(error, "message", str(error))]
        problems += [f"{shard.prefix}: {problem}" for problem in found]
    return problems


def ledger_problem(store: Store, ledger: Ledger) -> str | None:
    try:
        _ledger_documents(store, ledger)
    except StoreError as error:
        return error.message
    return None


def _against_record(scan: Scan, shard: Shard, vocab_size: int) -> list[str]:
    header = scan.header
    checks = {
        "the .idx file does not match its hash": scan.idx_sha256 == shard.idx_sha256,
        f"its dtype is {header.dtype.name}, not {shard.dtype}": header.dtype.name == shard.dtype,
        f"it has {scan.tokens:,} tokens, not {shard.tokens:,}": scan.tokens == shard.tokens,
        f"it does not have {shard.documents:,} documents of one sequence each": (
            header.documents == header.sequences == shard.documents
        ),
        "it has an empty document": scan.lengths.all(),
        f"its ids, {scan.lowest_id} to {scan.highest_id}, leave the vocabulary of {vocab_size}": (
            scan.lowest_id >= 0 and scan.highest_id < vocab_size
        ),
    }
    return [problem for problem, holds in checks.items() if not holds]


def _against_ledger(scan: Scan, documents: _Columns, eod_id: int | None) -> list[str]:
    if not np.array_equal(scan.lengths, documents["tokens"]):
        return ["its document lengths differ from the ledger's"]
    faults = {
        "lack their end-of-document token": scan.last_ids[documents["eod"]] != eod_id,
        "do not hold the ids that the ledger recorded": scan.id_sums != documents["id_sum"],
    }
    return [f"{found.sum():,} documents {fault}" for fault, found in faults.items() if found.any()]


def _ledger_documents(store: Store, ledger: Ledger) -> dict[str, _Columns]:
    """For each split, what the ledger says of its documents."""
    hasher, count = ledgers.LedgerDigest(), 0
    columns: defaultdict[tuple[str, str], list[NDArray[Any]]] = defaultdict(list)
    for rows in ledgers.read_published(store, ledger.path):
        hasher.add(rows)
        count += len(rows)
        codes, names = ledgers.label_codes(rows, "split")
        for (code, split), column in product(enumerate(names), _DOCUMENT_COLUMNS):
            columns[split, column].append(ledgers.numbers(rows, column)[codes == code])
    if (hasher.hexdigest(), count) != (ledger.digest, ledger.rows):
        raise StoreError(f"{ledger.path} does not match its digest", "build the blend again")
    return {
        split: {
            name: np.concatenate(columns[split, name] or [np.zeros(0)])
            for name in _DOCUMENT_COLUMNS
        }
        for split in SPLITS
    }
