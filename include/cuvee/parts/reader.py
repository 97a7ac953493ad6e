"""Reads a cached part against its receipt, and rebuilds it if it is damaged or gone."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import xxhash

from cuvee.core.errors import TransientError
from cuvee.core.threads import read_ahead
from cuvee.parts import ledger
from cuvee.parts.build import build_part
from cuvee.parts.metadata import TOKEN_BLOCK_SIZE, PartMetadata, load_receipt, part_key
from cuvee.parts.trust import distrusted_versions
from cuvee.sources.cuts import Part
from cuvee.store import MissingKeyError
from cuvee.store.runs import Run

log = logging.getLogger(__name__)

# At most about 40 MB of ledger, which bounds the memory that reading ahead takes.
_MOST_ROWS_AHEAD = 2**18


class PartReader:
    def __init__(
        self, run: Run, source: int, part: Part, known: PartMetadata | None = None
    ) -> None:
        self._run, self._source, self.part = run, source, part
        self.key = part_key(part, run.recipe(source))
        metadata = known or load_receipt(run, source, part, distrusted_versions(run))
        self.metadata = metadata or build_part(run, source, part)

    def ledger(self, fetched: bytes | None = None) -> Iterator[pa.Table]:
        """`fetched` is the ledger as it was read ahead, which is checked like any other read."""
        if fetched is None or xxhash.xxh3_128_hexdigest(fetched) != self.metadata.ledger_hash:
            fetched = self._checked("parquet", 0, None, lambda metadata: metadata.ledger_hash)
        return ledger.read_groups(fetched)

    def read(self, suffix: str, start: int, end: int) -> Iterator[tuple[int, memoryview]]:
        """The bytes in `[start, end)` of one of its files, in pieces, each with its position."""
        if start == end:
            return
        for block in range(start // TOKEN_BLOCK_SIZE, -(-end // TOKEN_BLOCK_SIZE)):
            first = block * TOKEN_BLOCK_SIZE
            data = self._block(suffix, block)
            yield max(start, first), memoryview(data)[max(start - first, 0) : end - first]

    def _block(self, suffix: str, block: int) -> bytes:
        def expected(metadata: PartMetadata) -> str:
            return {"bin": metadata.token_hashes, **metadata.side_hashes}[suffix][block]

        start = block * TOKEN_BLOCK_SIZE
        return self._checked(suffix, start, start + TOKEN_BLOCK_SIZE, expected)

    def _checked(
        self, suffix: str, start: int, end: int | None, expected: Callable[[PartMetadata], str]
    ) -> bytes:
        store, key = self._run.store, f"{self.key}.{suffix}"
        for may_rebuild in (True, False):
            with suppress(MissingKeyError):
                data = store.read(key, start, end)
                if xxhash.xxh3_128_hexdigest(data) == expected(self.metadata):
                    return data
            if may_rebuild:
                log.warning("%s is damaged or gone; building it again", store.uri(key))
                self.metadata = build_part(self._run, self._source, self.part)
        hint = "check the store's disk, and run again"
        raise TransientError(f"{store.uri(key)} does not read back as it was written", hint)


def with_ledgers(
    run: Run, source: int, parts: Iterable[tuple[Part, PartMetadata | None]]
) -> Iterator[tuple[PartReader, bytes | None]]:
    """Ledgers are fetched ahead, but nothing is built ahead."""
    recipe = run.recipe(source)

    def fetch(
        found: tuple[Part, PartMetadata | None],
    ) -> tuple[Part, PartMetadata | None, bytes | None]:
        part, metadata = found
        with suppress(MissingKeyError):
            if metadata and metadata.rows <= _MOST_ROWS_AHEAD:
                return part, metadata, run.store.read(f"{part_key(part, recipe)}.parquet")
        return part, metadata, None

    for part, metadata, data in read_ahead(fetch, parts):
        yield PartReader(run, source, part, metadata), data
