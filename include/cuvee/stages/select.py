"""select: from ledgers alone, hold out, cut each source at its cap, and lay out the shards."""

from msgspec import Struct

from cuvee.core.units import GIB
from cuvee.parts.trust import again_if_caught, note_trust
from cuvee.selection.dedup import deduplicator
from cuvee.selection.shard_plans import Segment, receipt_key, shard_prefix
from cuvee.selection.source import PartsUsed, select_source
from cuvee.selection.source_stats import require_documents
from cuvee.spec.findings import Rejected
from cuvee.spec.manifest import SPLITS, Rows
from cuvee.spec.requests import Ticket
from cuvee.stages.exports import plan_exports
from cuvee.stages.plan import MOST_BATCHES
from cuvee.store.keys import unit
from cuvee.store.leases import claim
from cuvee.store.runs import Run, in_batches, open_run

_BATCH_SIZE = 8 * GIB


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
