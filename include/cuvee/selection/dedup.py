"""Gives `select` each part with the duplicates among its rows.

A document's verdict depends only on those ranked above it. So parts are indexed in waves, each
about as large as the source still needs, and whatever lay past its cut is forgotten afterwards.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cuvee.core import arrow
from cuvee.curation.dedup.index import DuplicateIndex, duplicate_index
from cuvee.parts import ledger
from cuvee.parts.metadata import PartMetadata, parts_of
from cuvee.parts.reader import PartReader, readers_of
from cuvee.selection.matches import Duplicates
from cuvee.sources.cuts import Part
from cuvee.spec.blend import Blend
from cuvee.store.runs import Run

# The tokens and rows that a source still needs. Either is infinite without its cap.
Needed = Callable[[], tuple[float, float]]
_Wave = list[tuple[Part, PartMetadata]]
# From this wave on, a source is plainly full of duplicates, and parts are built ahead of need.
_CAUTIOUS_WAVES = 4


class Deduplicator:
    """Matches a blend's documents, source after source, against all that rank above them."""

    def __init__(self, run: Run, index: DuplicateIndex) -> None:
        self._run, self._index, self._first_rank = run, index, 0

    def parts(self, source: int, needed: Needed) -> Iterator[tuple[PartReader, Duplicates]]:
        """A source's parts in order, each with the duplicates among its rows."""
        run, rank = self._run, self._first_rank
        for wave in _waves(run, source, needed):
            self._add(source, wave, rank)
            self._index.match_from(rank)
            for reader in readers_of(run, source, wave):
                start, rank = rank, rank + reader.metadata.rows
                columns = self._index.matches(start, rank)
                yield reader, Duplicates(duplicate_reason(run.blend), *columns)

    def cut(self, rows_read: int) -> None:
        """Ends a source. Its rows past the cut count for nothing."""
        self._first_rank += rows_read
        self._index.forget_from(self._first_rank)

    def _add(self, source: int, wave: _Wave, rank: int) -> None:
        spec = self._run.blend.sources[source]
        for reader in readers_of(self._run, source, wave, with_signatures=True):
            for rows in reader.ledger(with_signatures=True):
                # Two images may well have the same caption, and each needs its own.
                kept = np.flatnonzero(ledger.kept(rows) & (not spec.join))
                first_label = np.zeros(len(kept), np.int32)
                columns = {
                    "rank": rank + kept,
                    "source": arrow.dictionary(first_label, [spec.name]),
                    "file": arrow.dictionary(first_label, [reader.part.file.name]),
                    "offset": arrow.numbers(rows, "offset")[kept],
                }
                for name, values in _key_columns(self._run.blend, rows).items():
                    columns[name] = values[kept]
                self._index.add(pa.table({key: arrow.array(c) for key, c in columns.items()}))
                rank += len(rows)


@contextmanager
def deduplicator(run: Run) -> Iterator[Deduplicator | None]:
    """A deduplicator with a temporary index, or None if the blend has no `dedup`."""
    if run.blend.dedup is None:
        yield None
    else:
        with duplicate_index(match_keys(run.blend)) as index:
            yield Deduplicator(run, index)


def duplicate_reason(blend: Blend) -> str:
    """How ledgers name the reason for dropping a duplicate."""
    return f"dedup.{blend.dedup.method}" if blend.dedup else ""


def match_keys(blend: Blend) -> list[tuple[str, ...]]:
    """Two documents match if they agree on all the columns of any one key."""
    if blend.dedup and blend.dedup.method == "near":
        return [(f"band{band}",) for band in range(blend.dedup.bands)]
    return [("hash_high", "hash_low")]


def _key_columns(blend: Blend, rows: pa.Table) -> dict[str, NDArray[np.uint64]]:
    if blend.dedup and blend.dedup.method == "near":
        return {name: arrow.numbers(rows, name) for (name,) in match_keys(blend)}
    high, low = ledger.hash_words(rows).astype(np.uint64).T
    return {"hash_high": high, "hash_low": low}


def _waves(run: Run, source: int, needed: Needed) -> Iterator[_Wave]:
    """Each wave costs a pass over the index, so they take ever more of what is cached."""
    parts = parts_of(run, source)
    upcoming = next(parts, None)
    for number in count():
        wave: _Wave = []
        (tokens, rows), share = needed(), 0.0
        while upcoming:
            part, metadata = upcoming
            # `share` is what the wave holds, as a multiple of what the source still needs.
            doublings = number + 1 if metadata else max(number - _CAUTIOUS_WAVES, 0)
            if share >= 2**doublings:
                break
            metadata = PartReader(run, source, part, metadata).metadata
            wave.append((part, metadata))
            share += max(metadata.tokens / tokens, metadata.rows / rows)
            upcoming = next(parts, None)
        if not wave:
            return
        yield wave
