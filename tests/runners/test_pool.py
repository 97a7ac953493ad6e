import os
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest

from cuvee.core.errors import SourceError, TransientError
from cuvee.core.jobs import Job
from cuvee.runners.pool import run_jobs
from tests.support.data import text_rows


@pytest.mark.parametrize("workers", [1, 2])
def test_progress_adds_up(workers):
    seen = []
    run_jobs("process", [Job(lambda advance: advance(4, 7), 10)] * 3, workers, seen.append)
    assert (seen[-1].size, seen[-1].done, seen[-1].tokens) == (30, 30, 21)


def test_one_failure_stops_the_other_jobs():
    def endless(advance):
        while True:
            advance(0)

    def failing(advance):
        raise SourceError("the problem", "the hint")

    with pytest.raises(SourceError, match="the problem\n\nhint: the hint"):
        run_jobs("process", [Job(endless, 2), Job(failing, 1)], 2, lambda _: None)


def test_a_killed_worker_is_an_error_not_a_hang():
    jobs = [Job(lambda _: os.kill(os.getpid(), signal.SIGKILL), 1, subject="x")] * 2
    with pytest.raises(TransientError, match="a worker died during process of x"):
        run_jobs("process", jobs, 2, lambda _: None)


KILL_AN_IDLE_WORKER = """
import os, pathlib, signal, time
from cuvee.runners.pool import run_jobs
from cuvee.core.jobs import Job
from cuvee.terminal.program import run_program

def finish_at_once(advance):
    pathlib.Path("draft").write_text(str(os.getpid()))
    os.rename("draft", "idle")

def kill_the_other(advance):
    while not os.path.exists("idle"):
        time.sleep(0.05)
    # By now it waits for a job, and holds the queue's lock.
    time.sleep(0.5)
    os.kill(int(pathlib.Path("idle").read_text()), signal.SIGKILL)
    time.sleep(600)

jobs = [Job(kill_the_other, 2, subject="x"), Job(finish_at_once, 1)]
run_program(lambda: run_jobs("process", jobs, 2, lambda _: None))
"""


def test_a_killed_idle_worker_does_not_hang_a_command(tmp_path):
    command = [sys.executable, "-c", KILL_AN_IDLE_WORKER]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert ended.stderr.startswith("error: a worker died during process")


def test_no_job_starts_after_one_has_failed(tmp_path):
    def failing(advance):
        (tmp_path / uuid.uuid4().hex).touch()
        raise SourceError("the problem", "the hint")

    with pytest.raises(SourceError, match="the problem"):
        run_jobs("process", [Job(failing, 1)] * 20, 2, lambda _: None)
    assert len(list(tmp_path.iterdir())) <= 2


def test_pools_in_two_threads_each_run_their_own_jobs(tmp_path, monkeypatch):
    both_ready, submit = threading.Barrier(2, timeout=60), ProcessPoolExecutor.submit

    def submit_together(*arguments):
        # Workers are forked at the first submission, by when both pools have been set up.
        both_ready.wait()
        return submit(*arguments)

    def run_pool(name):
        def touch(number, advance):
            (tmp_path / f"{name}{number}").touch()

        seen = []
        run_jobs("process", [Job(partial(touch, n), 5) for n in range(2)], 2, seen.append)
        return seen[-1].done

    monkeypatch.setattr(ProcessPoolExecutor, "submit", submit_together)
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(run_pool, "ab")) == [10, 10]
    assert sorted(os.listdir(tmp_path)) == ["a0", "a1", "b0", "b1"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_build_leaves_the_callers_signal_handlers_alone(project, workers):
    def handlers():
        return [signal.getsignal(number) for number in signal.valid_signals()]

    project.write("web/0.jsonl", text_rows(5, 0))
    project.write("web/1.jsonl", text_rows(5, 1))
    project.blend("web")
    before = handlers()
    built = project.build(workers=workers)
    assert handlers() == before
    with ThreadPoolExecutor(1) as thread:
        in_thread = thread.submit(project.build, "other", workers).result()
    assert in_thread.identity() == built.identity()
