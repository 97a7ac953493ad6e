"""Runs one step as a process of its own, on behalf of a scheduler's task.

A Celery task may not fork a pool, and `spawn` hangs under Airflow; a subprocess with its own pool
works everywhere. The order arrives as JSON on standard input, and the outcome is left in a file.
"""

import logging
import os
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from cuvee.core.errors import BlendError, CuveeError, TransientError
from cuvee.parts.trust import again_if_caught
from cuvee.runners.pool import Progress, available_cpus, exit_with_parent, run_jobs
from cuvee.runners.subprocesses import Failure, Outcome, StageRequest
from cuvee.spec.requests import Request, TaskRef
from cuvee.store.runs import open_run

log = logging.getLogger("cuvee.task")
_MAPPED = ("download", "process", "assemble", "validate_structure")
_REPORT_SECONDS = 3


def perform(request: StageRequest) -> Any:
    workers = _workers(request)
    # Before any import: these libraries size their thread pools by the node's cores.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TOKIO_WORKER_THREADS"):
        os.environ[variable] = str(workers)
    # Each step's imports are paid only by the tasks that run it.
    module = import_module(f"cuvee.stages.{request.stage.partition('_')[0]}")
    stage = getattr(module, request.stage)
    if request.stage == "resolve":
        return stage(msgspec.convert(request.task_ref, Request))
    task_ref = msgspec.convert(request.task_ref, TaskRef)
    if request.source is not None:
        task_ref = _for_source(task_ref, request.source)
    if request.stage not in _MAPPED:
        return stage(task_ref)
    log.info("using %d %s", workers, "process" if workers == 1 else "processes")
    name, report = request.stage.partition("_")[0], _Reporter(task_ref)
    again_if_caught(open_run(task_ref), lambda: run_jobs(name, stage(task_ref), workers, report))
    return None


def _workers(request: StageRequest) -> int:
    given = os.environ.get("CUVEE_WORKERS", "")
    if given and not given.isdecimal():
        raise CuveeError(f"CUVEE_WORKERS is `{given}`", "set it to a whole number, or unset it")
    return max(min(int(request.cpus or given or available_cpus()), available_cpus()), 1)


def _for_source(task_ref: TaskRef, name: str) -> TaskRef:
    run = open_run(task_ref)
    names = [source.name for source in run.blend.sources]
    if name not in names:
        raise BlendError(
            f"source `{name}` joined the blend after this run began", "start a new run"
        )
    return run.task_ref_for(names.index(name))


class _Reporter:
    """Progress goes to the task's log, and to the store for whoever is waiting on the run."""

    def __init__(self, task_ref: TaskRef) -> None:
        self._task_ref = task_ref
        self._started = self._reported = 0.0
        self._last: Progress | None = None

    def __call__(self, progress: Progress) -> None:
        now, task_ref = time.monotonic(), self._task_ref
        too_soon = now - self._reported < _REPORT_SECONDS and progress.done < progress.size
        if progress == self._last or too_soon:
            return
        self._started = self._started or now
        self._reported, self._last = now, progress
        log.info("%s", progress.described(now - self._started))
        with suppress(CuveeError):
            name = f"progress/{progress.stage}-{task_ref.source}-{task_ref.batch}"
            open_run(task_ref).save(name, progress)


def main() -> None:
    exit_with_parent(os.getppid())
    # Only Cuvee's own logger: the HTTP libraries log signed addresses.
    logging.getLogger("cuvee").setLevel(logging.DEBUG)
    logging.getLogger("cuvee").addHandler(logging.StreamHandler())
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=StageRequest)
    try:
        outcome = Outcome(result=perform(request))
    except CuveeError as error:
        retryable = isinstance(error, TransientError)
        outcome = Outcome(failure=Failure(error.message, error.hint, retryable))
    Path(sys.argv[1]).write_bytes(msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
