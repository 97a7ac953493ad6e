"""The documents that the releases in `dedup.against` hold, as deduplication reads them.

They come from published ledgers and signatures alone, so the releases' caches may be long gone.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from msgspec import Struct

from cuvee.core import arrow
from cuvee.core.errors import StoreError
from cuvee.parts import ledger as ledgers
from cuvee.selection.signatures import SignatureFile, read_signatures, require_whole
from cuvee.store.runs import Run

STATE = "held"
"""The name under which `resolve` leaves the held sources in a run's state."""


class HeldLedger(Struct, frozen=True):
    """A published ledger of a release that the blend is deduplicated against."""

    path: str
    documents: int
    """Its kept rows, of all splits."""
    digest: str
    signatures: SignatureFile | None = None
    """Only under `dedup: near`."""


class HeldSource(Struct, frozen=True):
    """One source of such a release. Its documents rank above all of the blend's own."""

    label: str
    """What a duplicate's `match_source` says, such as `other@3f9c2a71d0be/web`."""
    files: list[str]
    """Every file name that its ledgers can have."""
    ledgers: list[HeldLedger]


def held_sources(run: Run) -> list[HeldSource]:
    """In the order of `against`, and then of each release's sources. Joined ones are left out."""
    if not run.blend.against:
        return []
    return run.load(STATE, list[HeldSource])


def held_documents(run: Run, ledger: HeldLedger) -> Iterator[pa.Table]:
    """A ledger's kept rows in order, a row group at a time, and never an empty one.

    The columns are `file`, `offset` and `hash`, and under `near` also `band0` and so on. Some
    damage shows only after the last group, so trust none of them until the iterator has ended.
    """
    store, signatures = run.store, ledger.signatures
    if signatures:
        require_whole(store, signatures)
    hasher, done = ledgers.LedgerDigest(), 0
    for rows in ledgers.read_published(store, ledger.path):
        hasher.add(rows)
        kept = rows.select(["file", "offset", "hash"]).filter(arrow.array(ledgers.kept(rows)))
        start, done = done, done + len(kept)
        if done > ledger.documents:
            break
        if not len(kept):
            continue
        if signatures:
            for band, values in enumerate(read_signatures(store, signatures, start, done).T):
                kept = kept.append_column(f"band{band}", arrow.array(values.astype(np.uint64)))
        yield kept
    if done != ledger.documents or hasher.hexdigest() != ledger.digest:
        raise StoreError(
            f"{store.uri(ledger.path)} is not the ledger that its release recorded",
            "building that release again, from its config.yaml and blend.lock, restores it",
        )
