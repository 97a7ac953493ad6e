"""Plans, writes and checks the exports of every output."""

from collections.abc import Callable
from functools import partial

from cuvee.core.jobs import Job, ProgressCallback, no_progress
from cuvee.outputs.checks import check_file
from cuvee.outputs.energon import datasets as energon
from cuvee.outputs.energon import metadataset
from cuvee.outputs.export import Export, ExportMetadata
from cuvee.outputs.jsonl import writer as jsonl
from cuvee.outputs.masks import writer as masks
from cuvee.outputs.packed import writer as packed
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend
from cuvee.spec.requests import TaskRef
from cuvee.stages.validated_files import problems_of, write_unless_valid
from cuvee.store.runs import Run, open_run

_WRITERS: dict[str, Callable[[Run, Export, ProgressCallback], ExportMetadata]] = {
    "jsonl": jsonl.write,
    "masks": masks.write,
    "parquet": packed.write,
    "npy": packed.write,
    "lines": energon.write_lines,
    "tars": energon.write_tars,
    "index": energon.write_index,
    "metadataset": metadataset.write,
    "join": metadataset.write_join,
}


def plan_exports(
    blend: Blend, shard_plans: list[ShardPlan], splits: list[list[str]]
) -> list[Export]:
    """`splits` are those in which each source has a document."""
    plans = [output.plan(blend, shard_plans) for output in (jsonl, masks, packed, energon)]
    return [one for plan in (*plans, metadataset.plan(blend, shard_plans, splits)) for one in plan]


def export_jobs(
    task_ref: TaskRef, work: Callable[[Run, Export, ProgressCallback], object]
) -> list[Job]:
    run = open_run(task_ref)
    return [
        Job(partial(work, run, one), one.size, subject=f"an output's {one.kind}")
        for one in run.load(f"exports-{task_ref.batch}", list[Export])
    ]


def write_export(run: Run, export: Export, advance: ProgressCallback) -> None:
    check = partial(export_problems, run, export.metadata_key)
    write = partial(_WRITERS[export.kind], run, export, advance)
    write_unless_valid(run, export.metadata_key, ExportMetadata, check, write)


def export_problems(
    run: Run, metadata_key: str, advance: ProgressCallback = no_progress
) -> list[str]:
    def check(metadata: ExportMetadata) -> list[str]:
        limits = (run.blend.outputs, run.resolved.tokenizer)
        found = (check_file(run.store, file, *limits, advance) for file in metadata.files)
        return [problem for problems in found for problem in problems]

    return problems_of(run.store, metadata_key, ExportMetadata, check)
