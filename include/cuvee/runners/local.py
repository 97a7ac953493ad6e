"""Builds a blend on this machine, without Airflow."""

from collections.abc import Callable

from cuvee.config.blend_file import BlendFile
from cuvee.core.jobs import Job
from cuvee.parts.trust import again_if_caught
from cuvee.runners.pool import Progress, ProgressListener, available_cpus, run_jobs
from cuvee.spec.requests import Request, Result, TaskRef
from cuvee.stages.assemble import assemble
from cuvee.stages.download import download
from cuvee.stages.plan import plan
from cuvee.stages.process import process
from cuvee.stages.publish import publish
from cuvee.stages.resolve import temporary_run
from cuvee.stages.select import select
from cuvee.stages.validate import validate, validate_structure
from cuvee.store.leases import Heartbeat
from cuvee.store.runs import Run


def build(
    request: Request,
    workers: int | None = None,
    watch: ProgressListener = lambda _: None,
    written: BlendFile | None = None,
) -> Result:
    """`written` stands in for the file that the request names, for a blend made in memory."""
    with temporary_run(request, written) as run:
        mapped = Mapper(run, workers, watch)
        make_parts(run, dict(enumerate(run.blend.budgets)), mapped)
        batches = select(run.task_ref)
        mapped("assemble", assemble, batches)
        mapped("validate", validate_structure, batches)
        return publish(validate(run.task_ref))


class Mapper:
    """Runs all of a mapped step's batches on one pool, so that no core waits between them."""

    def __init__(self, run: Run, workers: int | None, watch: ProgressListener) -> None:
        self._workers, self._watch = workers or available_cpus(), watch
        self._heartbeat = Heartbeat(run.store, run.id)

    def __call__(
        self, name: str, stage: Callable[[TaskRef], list[Job]], task_refs: list[TaskRef]
    ) -> None:
        self.run(name, [job for task_ref in task_refs for job in stage(task_ref)])

    def run(self, name: str, jobs: list[Job]) -> None:
        run_jobs(name, jobs, self._workers, self._report)

    def _report(self, progress: Progress) -> None:
        self._heartbeat()
        self._watch(progress)


def make_parts(run: Run, budgets: dict[int, int | None], mapped: Mapper) -> None:
    """The steps from plan to process, for the sources in `budgets`."""

    def make() -> None:
        batches = [
            batch
            for source, budget in budgets.items()
            for batch in plan(run.task_ref_for(source), budget)
        ]
        mapped("download", download, batches)
        mapped("process", process, batches)

    again_if_caught(run, make)
