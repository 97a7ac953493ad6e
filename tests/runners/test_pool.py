import os
import signal
import subprocess
import sys
import uuid

import pytest

from cuvee.core.errors import SourceError, TransientError
from cuvee.core.jobs import Job
from cuvee.runners.pool import run_jobs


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
