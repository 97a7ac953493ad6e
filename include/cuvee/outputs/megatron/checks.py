"""Holds shards and ledgers to their records, and to each other."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import product
from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from cuvee.core import arrow
from cuvee.core.errors import StoreError
from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.outputs.megatron.index import BadIndexError
from cuvee.outputs.megatron.scan import Scan, scan_pair
from cuvee.parts import ledger as ledgers
from cuvee.spec.manifest import SPLITS, Ledger, Shard, TokenizerEntry
from cuvee.store import MissingKeyError, Store

_Columns = dict[str, NDArray[Any]]
_DOCUMENT_COLUMNS = ("tokens", "id_sum", "eod")


def write_checksum(shard: Shard, bin_blake3: str) -> str:
    """Tie a shard's record to the bytes that its SHA-256 was taken over.

    Checking those bytes by BLAKE3 spares a build the second SHA-256, which can cost a fifth of it.
    """
    return digest(shard, bin_blake3)


def check_written(
    store: Store,
    ledger: Ledger,
    shards: list[Shard],
    tokenizer: TokenizerEntry | None,
    advance: ProgressCallback = no_progress,
    write_checksums: Collection[str] = (),
) -> list[str]:
    """Check a ledger and its shards against their records, and against each other.

    Given the shards' `write_checksums`, it hashes the `.bin` files with the faster BLAKE3.
    """
    problems: list[str] = []
    try:
        documents = _ledger_documents(store, ledger)
    except StoreError as error:
        documents = None
        problems.append(error.message)
    new_hasher = blake3 if write_checksums else hashlib.sha256
    for shard in shards:
        assert tokenizer
        found = []
        try:
            scan = scan_pair(store, shard.prefix, advance, new_hasher)
            is_same = (
                scan.bin_hash == shard.bin_sha256
                or write_checksum(shard, scan.bin_hash) in write_checksums
            )
            if not is_same:
                found.append("the .bin file does not match its hash")
            found += _against_record(scan, shard, tokenizer.vocab_size)
            if documents is not None:
                found += _against_ledger(scan, documents[shard.split], tokenizer.eod_id)
        except BadIndexError as error:
            found = [str(error)]
        except MissingKeyError as error:
            found = [error.message]
        problems += [f"{shard.prefix}: {problem}" for problem in found]
    return problems


def ledger_problem(store: Store, ledger: Ledger) -> str | None:
    """Say why a ledger does not match its record, or None if it does."""
    try:
        _ledger_documents(store, ledger)
    except StoreError as error:
        return error.message
    return None


def _against_record(scan: Scan, shard: Shard, vocab_size: int) -> Iterator[str]:
    """Compare what a scan found with what the manifest says of the shard."""
    header = scan.header
    if scan.idx_sha256 != shard.idx_sha256:
        yield "the .idx file does not match its hash"
    if header.dtype.name != shard.dtype:
        yield f"its dtype is {header.dtype.name}, not {shard.dtype}"
    if scan.tokens != shard.tokens:
        yield f"it has {scan.tokens:,} tokens, not {shard.tokens:,}"
    if not header.documents == header.sequences == shard.documents:
        yield f"it does not have {shard.documents:,} documents of one sequence each"
    if not scan.lengths.all():
        yield "it has an empty document"
    lowest, highest = scan.lowest_id, scan.highest_id
    if lowest < 0 or highest >= vocab_size:
        yield f"its ids, {lowest} to {highest}, leave the vocabulary of {vocab_size}"


def _against_ledger(scan: Scan, documents: _Columns, eod_id: int | None) -> Iterator[str]:
    """Compare each document's length, last id and sum of ids with its row in the ledger."""
    if not np.array_equal(scan.lengths, documents["tokens"]):
        yield "its document lengths differ from the ledger's"
        return
    if unclosed := np.count_nonzero(scan.last_ids[documents["eod"]] != eod_id):
        yield f"{unclosed:,} documents lack their end-of-document token"
    if differing := np.count_nonzero(scan.id_sums != documents["id_sum"]):
        yield f"{differing:,} documents do not hold the ids that the ledger recorded"


def _ledger_documents(store: Store, ledger: Ledger) -> dict[str, _Columns]:
    """Read what a ledger says of each split's documents, and check its digest on the way."""
    hasher, count = ledgers.LedgerDigest(), 0
    columns: defaultdict[tuple[str, str], list[NDArray[Any]]] = defaultdict(list)
    for rows in ledgers.read_published(store, ledger.path):
        hasher.add(rows)
        count += len(rows)
        codes, names = arrow.label_codes(rows, "split")
        for (code, split), column in product(enumerate(names), _DOCUMENT_COLUMNS):
            columns[split, column].append(arrow.numbers(rows, column)[codes == code])
    if (hasher.hexdigest(), count) != (ledger.digest, ledger.rows):
        raise StoreError(f"{ledger.path} does not match its digest", "build the blend again")
    return {
        split: {
            name: np.concatenate(columns[split, name] or [np.zeros(0)])
            for name in _DOCUMENT_COLUMNS
        }
        for split in SPLITS
    }
