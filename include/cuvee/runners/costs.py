"""Adds up what a run's tasks spent, for the `work` and `stages` of its result.

The local runner keeps the figures in memory. A scheduler's tasks leave them in the run's state.
"""

import uuid

from msgspec import Struct, field
from msgspec.structs import replace

from cuvee.core.graph import Stage, stages_of
from cuvee.core.threads import read_ahead
from cuvee.core.work import Cost, Work
from cuvee.spec.requests import Result, StageCost
from cuvee.store import keys
from cuvee.store.runs import Run

_FOLDER = "costs"


class Attempt(Struct, frozen=True):
    """One try at one task, and what it has spent.

    Each has a file of its own. A task that is retried or cleared finds the rows of its earlier
    attempts in the cache, so its figures must be added to theirs rather than replace them.
    """

    stage: str
    """The `Stage.key`."""
    source: int = 0
    batch: int = 0
    cost: Cost = field(default_factory=Cost)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


def save_attempt(run: Run, attempt: Attempt) -> None:
    """Leave an attempt's figures so far in the run's state, over any that it left before."""
    run.save(f"{_FOLDER}/{attempt.id}", attempt)


def load_attempts(run: Run) -> list[Attempt]:
    """Every attempt that the run's tasks have saved. One whose file is damaged is left out."""
    files = [stat.key for stat in run.store.walk(f"{keys.RUNS}/{run.id}/{_FOLDER}")]
    loaded = read_ahead(lambda key: run.store.load_if_sound(key, Attempt), files, threads=16)
    # By id, because a killed writer can leave a whole temporary file beside the real one.
    return list({attempt.id: attempt for attempt in loaded if attempt}.values())


def with_costs(result: Result, run: Run, attempts: list[Attempt]) -> Result:
    """The result, with the totals of these attempts as its `work` and `stages`."""
    work = Work()
    for attempt in attempts:
        work.add(attempt.cost.work)
    entries: dict[str, list[Stage]] = {}
    for stage in stages_of(run.blend):
        entries.setdefault(stage.name, []).append(stage)
    stages = {name: _stage_cost(own, attempts) for name, own in entries.items()}
    return replace(result, work=work, stages=stages)


def _stage_cost(entries: list[Stage], attempts: list[Attempt]) -> StageCost:
    """The cost of a stage, all of whose entries that are not mapped count as one job.

    The time of every attempt counts, but a job that was repeated is still one job.
    """
    is_mapped = {stage.key: stage.mapped for stage in entries}
    own = [attempt for attempt in attempts if attempt.stage in is_mapped]
    largest = sum(attempt.cost.cpu_seconds for attempt in own if not is_mapped[attempt.stage])
    jobs_by_task: dict[tuple[str, int, int], int] = {}
    for attempt in own:
        if is_mapped[attempt.stage]:
            task = (attempt.stage, attempt.source, attempt.batch)
            jobs_by_task[task] = max(jobs_by_task.get(task, 0), attempt.cost.jobs)
            largest = max(largest, attempt.cost.largest_job_cpu_seconds)
    unmapped_jobs = 0 if all(is_mapped.values()) else 1
    return StageCost(
        cpu_seconds=round(sum(attempt.cost.cpu_seconds for attempt in own), 4),
        jobs=sum(jobs_by_task.values()) + unmapped_jobs,
        largest_job_cpu_seconds=round(largest, 4),
    )
