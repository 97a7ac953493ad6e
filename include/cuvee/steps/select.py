"""select: from ledgers alone, hold out, cut each source at its cap, and lay out the shards."""

from dataclasses import dataclass, field
from math import inf

import numpy as np
import pyarrow as pa
from msgspec import Struct

from cuvee.formats import arrow, ledger
from cuvee.formats.matches import NO_MATCHES, without_duplicates
from cuvee.releases.claims import claim
from cuvee.sources.cuts import Part
from cuvee.sources.reading import grain
from cuvee.spec.findings import Rejected
from cuvee.spec.manifest import SPLITS, Rows
from cuvee.spec.units import GIB
from cuvee.steps.deduplicating import Deduplicator, deduplicator
from cuvee.steps.outputs.jobs import plan_exports
from cuvee.steps.part_reader import with_ledgers
from cuvee.steps.parts import parts_with_receipts
from cuvee.steps.plan import MOST_BATCHES
from cuvee.steps.run import Run, in_batches, open_run
from cuvee.steps.segments import Piece, Segment, Segmenter, lengths_of, receipt_key, shard_prefix
from cuvee.steps.tally import Tally, duplicate_examples, keep_examples, require_documents
from cuvee.steps.tickets import Ticket
from cuvee.steps.trust import again_if_caught, note_trust
from cuvee.store.keys import unit

_BATCH_SIZE = 8 * GIB
# A sample this large with no readable row stands for the whole source.
_HOPELESS_ROWS = 100_000


class Selected(Struct, frozen=True):
    rows: Rows
    tokens: int
    documents: int
    segments: list[str]
    rejected: list[Rejected]
    lengths: list[int]
    """Training documents by length: entry n counts those from 2**n up to twice that."""


class Selection(Struct, frozen=True):
    sources: list[Selected]
    batches: int
    parts: dict[str, bool]
    """Every part used, and whether this run built it."""
    engine: str
    warnings: list[str]
    exports: list[tuple[str, int | None]]
    """The key of each one's receipt, and its source."""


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


def select(ticket: Ticket) -> list[Ticket]:
    """One ticket for each batch of `assemble` and `validate`."""
    run = open_run(ticket)
    return again_if_caught(run, lambda: _select(run))


def _select(run: Run) -> list[Ticket]:
    note_trust(run)
    used = PartsUsed()
    sources: list[Selected] = []
    every: list[Segment] = []
    outputs, splits = run.blend.outputs, list[list[str]]()
    with deduplicator(run) as duplicates:
        for source, spec in enumerate(run.blend.sources):
            caps = run.blend.budgets[source], spec.max_samples
            shard_size = ((spec.sample_type and outputs.energon) or outputs.megatron).shard_size
            tally, segments = select_source(run, source, used, *caps, shard_size, duplicates)
            require_documents(run, source, tally)
            every += segments
            splits.append([split for split in SPLITS if tally.splits[split]])
            keys = [segment.key for segment in segments]
            sources.append(
                Selected(
                    tally.rows,
                    tally.tokens,
                    tally.documents,
                    keys,
                    tally.rejected,
                    tally.lengths.tolist(),
                )
            )

    distinct = {segment.key: segment for segment in every}
    exports = plan_exports(run.blend, every, splits)
    shards = [shard_prefix(key, split) for key in distinct for split in SPLITS]
    receipts = [*map(receipt_key, distinct), *(export.receipt_key for export in exports)]
    claim(run.store, run.id, [*shards, *set(map(unit, receipts))])
    sizes = [segment.size for segment in distinct.values()]
    count = min(sum(sizes) // _BATCH_SIZE + 1, MOST_BATCHES, len(sizes))
    jobs = list({export.receipt_key: export for export in exports}.values())
    for batch, segments in enumerate(in_batches(list(distinct.values()), sizes, count)):
        run.save(f"segments-{batch}", segments)
        run.save(f"exports-{batch}", jobs[batch::count])
    engine = "fastokens" if None in used.why_slow else "transformers" if used.why_slow else "none"
    made = [(export.receipt_key, export.source) for export in exports]
    run.save("selection", Selection(sources, count, used.built, engine, used.warnings, made))
    return [run.ticket_for(batch=batch) for batch in range(count)]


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
