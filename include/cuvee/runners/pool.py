"""Runs a step's jobs on forked workers, and adds up their progress."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from cuvee.core.errors import TransientError, abbreviate
from cuvee.core.jobs import Job
from cuvee.core.units import format_count, format_size
from cuvee.runners.subprocesses import STARTING

log = logging.getLogger(__name__)

_SIZE, _TOKENS, _STOP = range(3)
_POLL_SECONDS = 0.2
# Set before forking, so workers inherit these instead of unpickling them: the jobs, the counters,
# and a flag for each job that is under way.
_inherited: tuple[list[Job], Any, Any] = ([], None, None)


class Progress(Struct, frozen=True):
    stage: str
    size: int
    done: int
    tokens: int

    @property
    def step(self) -> str:
        """What Cuvee 0.1.0 called `stage`."""
        return self.stage

    def described(self, seconds: float) -> str:
        words = [f"{self.stage}: {format_size(self.done)} of {format_size(self.size)}"]
        if seconds and self.done:
            words.append(f"{format_size(self.done / seconds)}/s")
            if self.tokens:
                words.append(f"{format_count(self.tokens / seconds)} tokens/s")
            if self.done < self.size:
                words.append(f"{seconds * (self.size / self.done - 1):.0f} s left")
        return ", ".join(words)


ProgressListener = Callable[[Progress], None]


class _CancelledError(Exception):
    """Another job failed."""


def available_cpus() -> int:
    """The cores this process may use, which in a container are fewer than the node's."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpus = min(cpus, max(round(int(quota) / int(period)), 1))
    return cpus


def run_jobs(stage: str, jobs: list[Job], workers: int, watch: ProgressListener) -> None:
    if not jobs:
        return
    total = sum(job.size for job in jobs)
    context = multiprocessing.get_context("fork")
    counters: Any = context.Array("q", 3)

    def report() -> None:
        size, tokens, _ = counters.get_obj()
        watch(Progress(stage, total, size, tokens))

    # Load once and fork: the workers share the memory, and skip seconds of start-up each.
    for prepare in filter(None, (job.prepare for job in jobs)):
        prepare()
    report()
    if min(workers, len(jobs)) == 1:
        for job in jobs:
            _run(job, counters, report)
        return
    global _inherited
    # Largest first, so that no worker is left alone with a long job at the end.
    jobs, running = sorted(jobs, key=lambda job: -job.size), context.RawArray("b", len(jobs))
    _inherited = (jobs, counters, running)
    pool = ProcessPoolExecutor(min(workers, len(jobs)), context, _start_worker, (os.getpid(),))
    try:
        waiting = {pool.submit(_run_inherited, index) for index in range(len(jobs))}
        while waiting:
            finished, waiting = wait(waiting, _POLL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            report()
    except BrokenProcessPool:
        hint = "if memory ran out, use fewer workers; finished parts are kept"
        subjects = {job.subject: None for job, flag in zip(jobs, running, strict=True) if flag}
        message = f"a worker died during {stage}" + (
            f" of {abbreviate(subjects)}" if subjects else ""
        )
        raise TransientError(message, hint) from None
    finally:
        # Without the lock, which a dead worker may hold.
        counters.get_obj()[_STOP] = 1
        pool.shutdown(cancel_futures=True)


def _run(job: Job, counters: Any, report: Callable[[], None]) -> None:
    left = job.size

    def advance(size: int, tokens: int = 0) -> None:
        nonlocal left
        size = min(size, left)
        left -= size
        with counters.get_lock():
            counters[_SIZE] += size
            counters[_TOKENS] += tokens
            if counters[_STOP]:
                raise _CancelledError
        report()

    log.debug("%s%s", STARTING, job.subject)
    advance(0)
    job.work(advance)
    advance(left)


def _run_inherited(index: int) -> None:
    jobs, counters, running = _inherited
    running[index] = 1
    # Ctrl-C should interrupt a job, but not print a traceback from every idle worker.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        _run(jobs[index], counters, lambda: None)
    except _CancelledError:
        pass
    except BaseException:
        # At once, or this worker would start the next job before its parent had heard.
        counters.get_obj()[_STOP] = 1
        raise
    finally:
        running[index] = 0
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _start_worker(parent: int) -> None:
    # A broken pool ends its workers with SIGTERM. The command's handler would turn that into an
    # exception, which a worker reports like any other before it waits for the next job.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent)


def exit_with_parent(parent: int) -> None:
    """A parent that is killed outright cannot stop its children, so they watch for that."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
