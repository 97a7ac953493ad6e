"""Leaves out the jobs of `assemble` and `validate` whose files are already there and sound."""

from collections.abc import Collection

from cuvee.core.jobs import Job
from cuvee.outputs.export import Export, ExportMetadata
from cuvee.selection.shard_plans import ShardMetadata, ShardPlan, metadata_key
from cuvee.spec.requests import TaskRef
from cuvee.stages.signing import unsigned
from cuvee.stages.validated_files import still_valid
from cuvee.store.runs import open_run


def pending_jobs(
    task_ref: TaskRef,
    shard_jobs: list[Job],
    export_jobs: list[Job],
    distrusted: Collection[str] = (),
    with_signatures: bool = False,
) -> list[Job]:
    """Given a job for each shard plan and export of a batch, keep those that have work to do.

    A worker would find out the same, but with one request after another. With
    `with_signatures`, sound shards still get their job if their signatures need it.
    """
    run = open_run(task_ref)
    shard_plans = run.load(f"shards-{task_ref.batch}", list[ShardPlan])
    exports = run.load(f"exports-{task_ref.batch}", list[Export])
    shard_keys = [metadata_key(shard_plan.key) for shard_plan in shard_plans]
    export_keys = [export.metadata_key for export in exports]
    valid = still_valid(run.store, shard_keys, ShardMetadata, distrusted)
    if with_signatures:
        valid -= set(map(metadata_key, unsigned(run, shard_plans)))
    valid |= still_valid(run.store, export_keys, ExportMetadata, distrusted)
    jobs = zip(shard_keys + export_keys, shard_jobs + export_jobs, strict=True)
    return [job for key, job in jobs if key not in valid]
