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
    stages: dict[str, StageCost] = {}
    for stage in stages_of(run.blend):
        own = _stage_cost(stage, [attempt for attempt in attempts if attempt.stage == stage.key])
        # A stage may have several entries, as `validate` does.
        earlier = stages.get(stage.name, StageCost())
        largest = max(earlier.largest_job_cpu_seconds, own.largest_job_cpu_seconds)
        stages[stage.name] = StageCost(
            cpu_seconds=round(earlier.cpu_seconds + own.cpu_seconds, 4),
            jobs=earlier.jobs + own.jobs,
            largest_job_cpu_seconds=round(largest, 4),
        )
    return replace(result, work=work, stages=stages)


def _stage_cost(stage: Stage, attempts: list[Attempt]) -> StageCost:
    """The time of every attempt counts, but a job that was repeated is still one job."""
    cpu_seconds = sum(attempt.cost.cpu_seconds for attempt in attempts)
    if not stage.mapped:
        return StageCost(cpu_seconds=cpu_seconds, jobs=1, largest_job_cpu_seconds=cpu_seconds)
    jobs_by_task: dict[tuple[int, int], int] = {}
    largest = 0.0
    for attempt in attempts:
        task = (attempt.source, attempt.batch)
        jobs_by_task[task] = max(jobs_by_task.get(task, 0), attempt.cost.jobs)
        largest = max(largest, attempt.cost.largest_job_cpu_seconds)
    jobs = sum(jobs_by_task.values())
    return StageCost(cpu_seconds=cpu_seconds, jobs=jobs, largest_job_cpu_seconds=largest)
