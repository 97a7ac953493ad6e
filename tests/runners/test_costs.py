"""What a result says of the rows that a run computed, and of its CPU time."""

import subprocess
import sys
import threading
import time

import msgspec
import pytest

from cuvee.core.errors import TransientError
from cuvee.core.graph import STAGES
from cuvee.core.jobs import Job
from cuvee.core.work import Cost, Work, count_work, measuring
from cuvee.runners import task
from cuvee.runners.pool import run_jobs
from cuvee.runners.subprocesses import StageRequest
from cuvee.spec.requests import Request, Result
from tests.support.data import text_rows

NAMES = "resolve plan download process select tally assemble validate publish"
SPIN = "import time\nwhile time.thread_time() < 0.05: pass"


@pytest.fixture
def three_files(project, monkeypatch):
    """Two sources of three parts in all. Each call of a stage, and each job, scores one row."""
    for number, name in enumerate(("a/0", "a/1", "b/0")):
        project.write(f"{name}.jsonl", text_rows(20, number))
    project.blend("a", "b")
    for stage in STAGES:
        if stage.key in ("plan", "process", "select"):
            monkeypatch.setattr(stage.function.replace(":", "."), scoring(stage))
    return project


def scoring(stage):
    function = stage.load()

    def counted(work):
        def call(*arguments):
            count_work(Work(scored_rows=1))
            return work(*arguments)

        return call

    def counted_jobs(task_ref):
        return [Job(counted(job.work), job.size, job.prepare) for job in function(task_ref)]

    return counted_jobs if stage.mapped else counted(function)


@pytest.fixture
def perform(monkeypatch):
    """Runs a task as the DAG's subprocess would."""
    monkeypatch.setattr("os.environ", dict(task.os.environ))

    def call(stage, task_ref, source=None):
        return task.perform(StageRequest(stage, msgspec.to_builtins(task_ref), source, cpus=1))

    return call


def resolve(project, perform):
    return perform("resolve", Request(blend=str(project.path), store=str(project.store)))


def finish(perform, run):
    for batch in perform("select", run):
        perform("assemble", batch)
        perform("validate_structure", batch)
    return perform("publish", perform("validate_expectations", run))


def assert_jobs(result):
    assert list(result.stages) == NAMES.split()
    assert [cost.jobs for cost in result.stages.values()] == [1, 1, 0, 3, 1, 0, 2, 3, 1]
    for cost in result.stages.values():
        assert cost.largest_job_cpu_seconds <= cost.cpu_seconds
        assert (cost.largest_job_cpu_seconds > 0) == (cost.jobs > 0)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_local_build_counts_every_stage_and_job(three_files, workers):
    result = three_files.build(workers=workers).result
    assert_jobs(result)
    assert result.work.scored_rows == 2 + 3 + 1
    again = three_files.build(workers=workers).result
    assert again.work == Work(scored_rows=2 + 1)
    assert again.stages["process"].jobs == 0


def test_tasks_add_up_what_all_their_attempts_did(three_files, perform, monkeypatch):
    run = resolve(three_files, perform)
    (first,) = perform("plan", run, "a")
    (second,) = perform("plan", run, "b")

    def fail(advance):
        raise TransientError("the store is away", "try again")

    jobs = sys.modules["cuvee.stages.process"].process(first)
    with monkeypatch.context() as patch:
        patch.setattr("cuvee.stages.process.process", lambda _: [jobs[0], Job(fail, 1)])
        with pytest.raises(TransientError):
            perform("process", first, "a")
    perform("process", first, "a")
    perform("process", second, "b")
    three_files.write(f"store/runs/{run.run}/costs/torn.json", '{"stage": "pro')
    result = finish(perform, run)
    assert_jobs(result)
    assert result.work.scored_rows == 2 + (1 + 3) + 1
    assert result.work.tokenized_rows == three_files.build("other").result.work.tokenized_rows

    cleared = perform("publish", run)
    assert_jobs(cleared)
    assert cleared.work == result.work


def test_a_result_from_before_costs_were_reported_still_loads(project):
    fields = msgspec.to_builtins(project.build_file(text_rows(5)).result)
    del fields["work"], fields["stages"]
    result = msgspec.convert(fields, Result)
    assert result.work == Work()
    assert result.stages == {}


@pytest.mark.parametrize("workers", [1, 2])
def test_cpu_time_includes_threads_and_subprocesses(workers):
    def spin():
        while time.thread_time() < 0.05:
            pass

    def work(advance):
        thread = threading.Thread(target=spin)
        thread.start()
        thread.join()
        subprocess.run([sys.executable, "-S", "-c", SPIN], check=True)

    cost = Cost()
    with measuring(cost):
        run_jobs("process", [Job(work, 1)] * 2, workers, lambda _: None, cost)
    assert cost.jobs == 2
    assert cost.largest_job_cpu_seconds >= 0.099
    assert cost.cpu_seconds >= cost.largest_job_cpu_seconds + 0.099


def test_each_task_of_a_source_processes_its_own_batch(three_files, perform, monkeypatch):
    monkeypatch.setattr("cuvee.stages.plan.BATCH_SIZE", 1)
    run = resolve(three_files, perform)
    batches = perform("plan", run, "a")
    assert len(batches) == 2
    for batch in batches:
        perform("process", batch, "a")
    assert perform("plan", run, "a") == []
