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
from cuvee.selection.matches import NO_DUPLICATES, without_duplicates
from cuvee.selection.shard_plans import PartSlice, ShardPlan, ShardPlanner, lengths_of
from cuvee.selection.source_stats import SourceStats, duplicate_examples, keep_examples
from cuvee.sources.cuts import Part
from cuvee.sources.reading import split_info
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
) -> tuple[SourceStats, list[ShardPlan]]:
    planner = ShardPlanner(run, source, shard_size)
    stats, lines = SourceStats(), 0

    def is_full() -> bool:
        return stats.read == max_rows or (budget is not None and stats.tokens >= budget)

    def needed() -> tuple[float, float]:
        return (budget or inf) - stats.tokens, (max_rows or inf) - stats.read

    # If the plan's estimate fell short, these build more parts.
    if duplicates:
        parts = duplicates.parts(source, needed)
    else:
        readers = with_ledgers(run, source, parts_with_receipts(run, source))
        parts = ((reader, fetched, NO_DUPLICATES) for reader, fetched in readers)
    for reader, fetched, matches in parts:
        part = reader.part
        lines = lines if part.first else 0
        lines_before = lines if part.seed is None or part.blocks == 1 else None
        taken, readable = 0, stats.read - stats.rows.unreadable
        for rows in reader.ledger(fetched):
            rows = without_duplicates(rows, taken, matches) if matches.rows else rows
            rows = _up_to_cut(run, source, rows, stats, budget, max_rows)
            keep_examples(stats, duplicate_examples(rows, taken, matches), part, lines_before)
            part_slice = PartSlice(part, taken, taken + len(rows), lines_before)
            planner.add(part_slice, rows)
            taken += len(rows)
            if is_full():
                break
        planner.note_matches(part, matches.between(0, taken))
        metadata = reader.metadata
        lines += metadata.lines
        examples = [example for example in metadata.examples if example.row < taken]
        keep_examples(stats, examples, part, lines_before)
        used.fallback_documents += 0 if reader.key in used.built else metadata.fallback_documents
        used.built[reader.key] = metadata.built_by == run.id
        if run.recipe(source).is_tokenized:
            used.why_slow.add(metadata.why_slow)
        unreadable = stats.rows.unreadable
        stats.files.add(part, taken == metadata.rows, stats.read - unreadable > readable, examples)
        if is_full():
            _note_narrow_sample(run, source, part, len(stats.files.blocks_read), used)
            break
        if part.seed is not None and unreadable == stats.read > _HOPELESS_ROWS:
            break
    if duplicates:
        duplicates.cut(stats.read)
    return stats, planner.finish()


def _note_narrow_sample(run: Run, source: int, last: Part, drawn_on: int, used: PartsUsed) -> None:
    spec, files = run.blend.sources[source], len(run.files(source))
    if spec.files_at_once <= drawn_on < files and split_info(run.store, last.file).whole:
        used.narrow_samples[source] = (
            f"the sample of source `{spec.name}` draws on {drawn_on:,} of its {files:,} files, "
            "because each must be fetched whole; if they differ in kind, raise `files_at_once`"
        )


def _up_to_cut(
    run: Run,
    source: int,
    rows: pa.Table,
    stats: SourceStats,
    budget: int | None,
    max_rows: int | None,
) -> pa.Table:
    """Count and return the rows up to the first that meets a cap."""
    splits = ledger.splits_of(rows, run.blend.holdout)
    training = np.where(splits == 0, arrow.numbers(rows, "tokens"), 0).cumsum(dtype=np.int64)
    count = len(rows) if max_rows is None else min(len(rows), max_rows - stats.read)
    if budget is not None:
        count = min(count, int(np.searchsorted(training, budget - stats.tokens)) + 1)
    rows, splits = rows.slice(0, count), splits[:count]
    stats.read += count
    stats.splits.update({name: int((splits == code).sum()) for code, name in enumerate(SPLITS)})
    powers = np.frexp(lengths_of(rows, run.recipe(source))[splits == 0])[1]
    stats.lengths += np.bincount(powers, minlength=len(stats.lengths) + 1)[1:]
    stats.tokens += int(training[count - 1])
    stats.dropped += arrow.label_counts(rows, "dropped")
    stats.changed += arrow.label_counts(rows, "changed")
    return rows
