"""select: from ledgers alone, hold out, cut each source at its cap, and lay out the shards."""

from msgspec import Struct

from cuvee.core.units import GIB
from cuvee.parts.trust import again_if_caught, note_trust
from cuvee.selection.dedup import deduplicator
from cuvee.selection.shard_plans import ShardPlan, metadata_key, shard_prefix
from cuvee.selection.source import PartsUsed, select_source
from cuvee.selection.source_stats import require_documents
from cuvee.spec.findings import Rejected
from cuvee.spec.manifest import SPLITS, Rows
from cuvee.spec.requests import TaskRef
from cuvee.stages.exports import plan_exports
from cuvee.stages.plan import MOST_BATCHES
from cuvee.store.keys import unit
from cuvee.store.leases import lease
from cuvee.store.runs import Run, in_batches, open_run

_BATCH_SIZE = 8 * GIB


class Selected(Struct, frozen=True):
    rows: Rows
    tokens: int
    documents: int
    shard_plans: list[str]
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


def select(task_ref: TaskRef) -> list[TaskRef]:
    """One ticket for each batch of `assemble` and `validate`."""
    run = open_run(task_ref)
    return again_if_caught(run, lambda: _select(run))


def _select(run: Run) -> list[TaskRef]:
    note_trust(run)
    used = PartsUsed()
    sources: list[Selected] = []
    every: list[ShardPlan] = []
    outputs, splits = run.blend.outputs, list[list[str]]()
    with deduplicator(run) as duplicates:
        for source, spec in enumerate(run.blend.sources):
            caps = run.blend.budgets[source], spec.max_samples
            shard_size = ((spec.sample_type and outputs.energon) or outputs.megatron).shard_size
            stats, shard_plans = select_source(run, source, used, *caps, shard_size, duplicates)
            require_documents(run, source, stats)
            every += shard_plans
            splits.append([split for split in SPLITS if stats.splits[split]])
            keys = [shard_plan.key for shard_plan in shard_plans]
            sources.append(
                Selected(
                    stats.rows,
                    stats.tokens,
                    stats.documents,
                    keys,
                    stats.rejected,
                    stats.lengths.tolist(),
                )
            )

    distinct = {shard_plan.key: shard_plan for shard_plan in every}
    exports = plan_exports(run.blend, every, splits)
    shards = [shard_prefix(key, split) for key in distinct for split in SPLITS]
    metadata_files = [*map(metadata_key, distinct), *(export.metadata_key for export in exports)]
    lease(run.store, run.id, [*shards, *set(map(unit, metadata_files))])
    sizes = [shard_plan.size for shard_plan in distinct.values()]
    count = min(sum(sizes) // _BATCH_SIZE + 1, MOST_BATCHES, len(sizes))
    jobs = list({export.metadata_key: export for export in exports}.values())
    for batch, shard_plans in enumerate(in_batches(list(distinct.values()), sizes, count)):
        run.save(f"shards-{batch}", shard_plans)
        run.save(f"exports-{batch}", jobs[batch::count])
    made = [(export.metadata_key, export.source) for export in exports]
    run.save("selection", Selection(sources, count, used.built, used.engine, used.warnings, made))
    return [run.task_ref_for(batch=batch) for batch in range(count)]
