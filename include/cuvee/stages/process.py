"""process: one pass over a part, from bytes to tokens and a ledger."""

from functools import partial

from cuvee.core.jobs import Job, ProgressCallback
from cuvee.parts import metadata, trust
from cuvee.parts.build import build_part, tokenizer_of
from cuvee.sources.cuts import Part
from cuvee.spec.requests import TaskRef
from cuvee.store.runs import open_run


def process(task_ref: TaskRef) -> list[Job]:
    run = open_run(task_ref)
    load = partial(tokenizer_of, run)
    batch = run.load(f"process-{task_ref.source}-{task_ref.batch}", list[Part])
    return [
        Job(
            partial(_process, task_ref, part),
            part.size,
            load,
            run.subject(task_ref.source, part.file),
        )
        for part in batch
    ]


def _process(task_ref: TaskRef, part: Part, advance: ProgressCallback) -> None:
    run = open_run(task_ref)
    # An earlier attempt, or another build, may have finished it since the plan was made.
    if metadata.load_receipt(run, task_ref.source, part, trust.distrusted_versions(run)) is None:
        build_part(run, task_ref.source, part, advance)
