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
from cuvee.parts.metadata import PartMetadata, parts_with_receipts
from cuvee.parts.reader import PartReader, with_ledgers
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
    def __init__(self, run: Run, index: DuplicateIndex) -> None:
        self._run, self._index, self._first_rank = run, index, 0

    def parts(
        self, source: int, needed: Needed
    ) -> Iterator[tuple[PartReader, bytes | None, Duplicates]]:
        run, rank = self._run, self._first_rank
        for wave in _waves(run, source, needed):
            self._add(source, wave, rank)
            self._index.match_from(rank)
            for reader, fetched in with_ledgers(run, source, wave):
                start, rank = rank, rank + reader.metadata.rows
                columns = self._index.matches(start, rank)
                yield reader, fetched, Duplicates(duplicate_reason(run.blend), *columns)

    def cut(self, rows_read: int) -> None:
        """Ends a source. Its rows past the cut count for nothing."""
        self._first_rank += rows_read
        self._index.forget_from(self._first_rank)

    def _add(self, source: int, wave: _Wave, rank: int) -> None:
        spec = self._run.blend.sources[source]
        for reader, fetched in with_ledgers(self._run, source, wave):
            for rows in reader.ledger(fetched):
                # Two images may well have the same caption, and each needs its own.
                kept = np.flatnonzero(ledger.kept(rows) & (not spec.join))
                labels = (
                    arrow.dictionary(kept * 0, [text])
                    for text in (spec.name, reader.part.file.name)
                )
                columns = {
                    "rank": rank + kept,
                    **dict(zip(("source", "file"), labels, strict=True)),
                    "offset": arrow.numbers(rows, "offset")[kept],
                    **{
                        key: values[kept]
                        for key, values in key_columns(self._run.blend, rows).items()
                    },
                }
                self._index.add(pa.table({key: arrow.array(c) for key, c in columns.items()}))
                rank += len(rows)


@contextmanager
def deduplicator(run: Run) -> Iterator[Deduplicator | None]:
    if run.blend.dedup is None:
        yield None
    else:
        with duplicate_index(match_keys(run.blend)) as index:
            yield Deduplicator(run, index)


def duplicate_reason(blend: Blend) -> str:
    return f"dedup.{blend.dedup.method}" if blend.dedup else ""


def match_keys(blend: Blend) -> list[tuple[str, ...]]:
    """Two documents match if they agree on all the columns of any one key."""
    if blend.dedup and blend.dedup.method == "near":
        return [(f"band{band}",) for band in range(blend.dedup.bands)]
    return [("high", "low")]


def key_columns(blend: Blend, rows: pa.Table) -> dict[str, NDArray[np.uint64]]:
    if blend.dedup and blend.dedup.method == "near":
        return {name: arrow.numbers(rows, name) for (name,) in match_keys(blend)}
    return dict(zip(("high", "low"), ledger.hash_words(rows).astype(np.uint64).T, strict=True))


def _waves(run: Run, source: int, needed: Needed) -> Iterator[_Wave]:
    """Each wave costs a pass over the index, so they take ever more of what is cached."""
    parts = parts_with_receipts(run, source)
    upcoming = next(parts, None)
    for number in count():
        wave: _Wave = []
        (tokens, rows), share = needed(), 0.0
        while upcoming:
            part, metadata = upcoming
            if share >= (2 ** (number + 1) if metadata else 2 ** max(number - _CAUTIOUS_WAVES, 0)):
                break
            metadata = PartReader(run, source, part, metadata).metadata
            wave.append((part, metadata))
            share += max(metadata.tokens / tokens, metadata.rows / rows)
            upcoming = next(parts, None)
        if not wave:
            return
        yield wave
