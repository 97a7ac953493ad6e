"""assemble: copy the selected rows into shards and outputs. Nothing is tokenized here."""

from functools import partial

from cuvee.core.jobs import Job, ProgressCallback
from cuvee.outputs.megatron.writer import write_shards
from cuvee.parts.trust import require_same_trust
from cuvee.selection.shard_plans import ShardMetadata, ShardPlan, metadata_key, shard_jobs
from cuvee.spec.requests import TaskRef
from cuvee.stages.exports import export_jobs, write_export
from cuvee.stages.pending_jobs import pending_jobs
from cuvee.stages.signing import publish_signatures
from cuvee.stages.validate import shard_problems
from cuvee.stages.validated_files import write_unless_valid
from cuvee.store.runs import Run, open_run


def assemble(task_ref: TaskRef) -> list[Job]:
    """Make a job for each shard plan and each export of a batch that is not already valid."""
    distrusted = require_same_trust(open_run(task_ref))
    shards, exports = shard_jobs(task_ref, _assemble), export_jobs(task_ref, write_export)
    return pending_jobs(task_ref, shards, exports, distrusted, with_signatures=True)


def _assemble(run: Run, shard_plan: ShardPlan, advance: ProgressCallback) -> None:
    """Write a shard plan's ledger, shards and signatures, unless the store holds them unharmed."""
    check = partial(shard_problems, run, shard_plan.key)
    write = partial(write_shards, run, shard_plan, advance)
    write_unless_valid(run, metadata_key(shard_plan.key), ShardMetadata, check, write)
    publish_signatures(run, shard_plan)
