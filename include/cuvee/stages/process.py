"""process: measure the facts that a batch of parts lacks, and decide on their rows."""

from functools import cache, partial

from cuvee.core.jobs import Job, ProgressCallback
from cuvee.parts.build import build_part
from cuvee.parts.encoding import tokenizer_of
from cuvee.parts.lookup import PartLayers
from cuvee.parts.metadata import load_metadata
from cuvee.parts.pipeline import facts_of
from cuvee.parts.trust import distrusted_versions
from cuvee.sources.cuts import Part
from cuvee.spec.requests import TaskRef
from cuvee.store.runs import Run, open_run


def process(task_ref: TaskRef) -> list[Job]:
    """A job for each part of one batch."""
    run, source = open_run(task_ref), task_ref.source
    parts = run.load(f"process-{source}-{task_ref.batch}", list[Part])
    prepare = cache(partial(_load_engine_if_needed, run, source, parts))
    return [
        Job(partial(_process, task_ref, part), part.size, prepare, run.subject(source, part.file))
        for part in parts
    ]


def _load_engine_if_needed(run: Run, source: int, parts: list[Part]) -> None:
    """Load the tokenizer for all workers to share, unless the parts seem to have their tokens.

    A wrong guess costs only time, because a worker loads it for itself when it must.
    """
    token_facts = [fact for fact in facts_of(run, source) if fact.is_tokenizing]
    if not token_facts:
        return
    for part in {parts[0], parts[-1]}:
        layers = PartLayers(run, source, part)
        if not any(layers.has(fact.kind, fact.key) for fact in token_facts):
            tokenizer = tokenizer_of(run)
            assert tokenizer is not None
            tokenizer.load()
            return


def _process(task_ref: TaskRef, part: Part, advance: ProgressCallback) -> None:
    run = open_run(task_ref)
    # An earlier attempt, or another build, may have finished it since the plan was made.
    if load_metadata(run, task_ref.source, part, distrusted_versions(run)) is None:
        build_part(run, task_ref.source, part, advance)
