"""Walks a source's ledgers in order, up to its cut."""

from dataclasses import dataclass, field
from math import inf

import numpy as np
import pyarrow as pa

from cuvee.core import arrow
from cuvee.parts import ledger
from cuvee.parts.metadata import parts_with_receipts
from cuvee.parts.reader import with_ledgers
from cuvee.selection.dedup import Deduplicator
from cuvee.selection.matches import NO_MATCHES, without_duplicates
from cuvee.selection.shard_plans import Piece, Segment, Segmenter, lengths_of
from cuvee.selection.source_stats import Tally, duplicate_examples, keep_examples
from cuvee.sources.cuts import Part
from cuvee.sources.reading import grain
from cuvee.spec.manifest import SPLITS
from cuvee.store.runs import Run

# A sample this large with no readable row stands for the whole source.
_HOPELESS_ROWS = 100_000


@dataclass
class PartsUsed:
    built: dict[str, bool] = field(default_factory=dict)
    why_slow: set[str | None] = field(default_factory=set)
    fallback_documents: int = 0
    narrow_samples: dict[int, str] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        reasons = sorted(filter(None, self.why_slow))
        found = [f"tokenized with transformers, which is slow: {reason}" for reason in reasons]
        if count := self.fallback_documents:
            found.append(f"fastokens refused {count:,} documents, so transformers encoded those")
        return [*found, *self.narrow_samples.values()]


def select_source(
    run: Run,
    source: int,
    used: PartsUsed,
    budget: int | None,
    max_rows: int | None,
    shard_size: int | None,
    duplicates: Deduplicator | None = None,
) -> tuple[Tally, list[Segment]]:
    segmenter = Segmenter(run, source, shard_size)
    tally, lines = Tally(), 0

    def is_full() -> bool:
        return tally.read == max_rows or (budget is not None and tally.tokens >= budget)

    def needed() -> tuple[float, float]:
        return (budget or inf) - tally.tokens, (max_rows or inf) - tally.read

    # If the plan's estimate fell short, these build more parts.
    if duplicates:
        parts = duplicates.parts(source, needed)
    else:
        readers = with_ledgers(run, source, parts_with_receipts(run, source))
        parts = ((reader, fetched, NO_MATCHES) for reader, fetched in readers)
    for reader, fetched, matches in parts:
        part = reader.part
        lines = lines if part.first else 0
        lines_before = lines if part.seed is None or part.blocks == 1 else None
        taken, readable = 0, tally.read - tally.rows.unreadable
        for rows in reader.ledger(fetched):
            rows = without_duplicates(rows, taken, matches) if matches.rows else rows
            rows = _up_to_cut(run, source, rows, tally, budget, max_rows)
            keep_examples(tally, duplicate_examples(rows, taken, matches), part, lines_before)
            piece = Piece(part, taken, taken + len(rows), lines_before)
            segmenter.add(piece, rows)
            taken += len(rows)
            if is_full():
                break
        segmenter.note_matches(part, matches.between(0, taken))
        receipt = reader.receipt
        lines += receipt.lines
        examples = [example for example in receipt.examples if example.row < taken]
        keep_examples(tally, examples, part, lines_before)
        used.fallback_documents += 0 if reader.key in used.built else receipt.fallback_documents
        used.built[reader.key] = receipt.built_by == run.id
        if run.recipe(source).is_tokenized:
            used.why_slow.add(receipt.why_slow)
        unreadable = tally.rows.unreadable
        tally.files.add(part, taken == receipt.rows, tally.read - unreadable > readable, examples)
        if is_full():
            _note_narrow_sample(run, source, part, len(tally.files.blocks_read), used)
            break
        if part.seed is not None and unreadable == tally.read > _HOPELESS_ROWS:
            break
    if duplicates:
        duplicates.cut(tally.read)
    return tally, segmenter.finish()


def _note_narrow_sample(run: Run, source: int, last: Part, drawn_on: int, used: PartsUsed) -> None:
    spec, files = run.blend.sources[source], len(run.files(source))
    if spec.files_at_once <= drawn_on < files and grain(run.store, last.file).whole:
        used.narrow_samples[source] = (
            f"the sample of source `{spec.name}` draws on {drawn_on:,} of its {files:,} files, "
            "because each must be fetched whole; if they differ in kind, raise `files_at_once`"
        )


def _up_to_cut(
    run: Run, source: int, rows: pa.Table, tally: Tally, budget: int | None, max_rows: int | None
) -> pa.Table:
    """Count and return the rows up to the first that meets a cap."""
    splits = ledger.splits_of(rows, run.blend.holdout)
    training = np.where(splits == 0, arrow.numbers(rows, "tokens"), 0).cumsum(dtype=np.int64)
    count = len(rows) if max_rows is None else min(len(rows), max_rows - tally.read)
    if budget is not None:
        count = min(count, int(np.searchsorted(training, budget - tally.tokens)) + 1)
    rows, splits = rows.slice(0, count), splits[:count]
    tally.read += count
    tally.splits.update({name: int((splits == code).sum()) for code, name in enumerate(SPLITS)})
    powers = np.frexp(lengths_of(rows, run.recipe(source))[splits == 0])[1]
    tally.lengths += np.bincount(powers, minlength=len(tally.lengths) + 1)[1:]
    tally.tokens += int(training[count - 1])
    tally.dropped += arrow.label_counts(rows, "dropped")
    tally.changed += arrow.label_counts(rows, "changed")
    return rows
