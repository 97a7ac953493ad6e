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
from cuvee.runners.subprocesses import Failure, Order, Outcome
from cuvee.spec.requests import Request, Ticket
from cuvee.store.runs import open_run

log = logging.getLogger("cuvee.task")
_MAPPED = ("download", "process", "assemble", "validate_structure")
_REPORT_SECONDS = 3


def perform(order: Order) -> Any:
    workers = _workers(order)
    # Before any import: these libraries size their thread pools by the node's cores.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TOKIO_WORKER_THREADS"):
        os.environ[variable] = str(workers)
    # Each step's imports are paid only by the tasks that run it.
    module = import_module(f"cuvee.stages.{order.step.partition('_')[0]}")
    step = getattr(module, order.step)
    if order.step == "resolve":
        return step(msgspec.convert(order.ticket, Request))
    ticket = msgspec.convert(order.ticket, Ticket)
    if order.source is not None:
        ticket = _for_source(ticket, order.source)
    if order.step not in _MAPPED:
        return step(ticket)
    log.info("using %d %s", workers, "process" if workers == 1 else "processes")
    name, report = order.step.partition("_")[0], _Reporter(ticket)
    again_if_caught(open_run(ticket), lambda: run_jobs(name, step(ticket), workers, report))
    return None


def _workers(order: Order) -> int:
    given = os.environ.get("CUVEE_WORKERS", "")
    if given and not given.isdecimal():
        raise CuveeError(f"CUVEE_WORKERS is `{given}`", "set it to a whole number, or unset it")
    return max(min(int(order.cpus or given or available_cpus()), available_cpus()), 1)


def _for_source(ticket: Ticket, name: str) -> Ticket:
    run = open_run(ticket)
    names = [source.name for source in run.blend.sources]
    if name not in names:
        raise BlendError(
            f"source `{name}` joined the blend after this run began", "start a new run"
        )
    return run.ticket_for(names.index(name))


class _Reporter:
    """Progress goes to the task's log, and to the store for whoever is waiting on the run."""

    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._started = self._reported = 0.0
        self._last: Progress | None = None

    def __call__(self, progress: Progress) -> None:
        now, ticket = time.monotonic(), self._ticket
        too_soon = now - self._reported < _REPORT_SECONDS and progress.done < progress.size
        if progress == self._last or too_soon:
            return
        self._started = self._started or now
        self._reported, self._last = now, progress
        log.info("%s", progress.described(now - self._started))
        with suppress(CuveeError):
            note = f"progress/{progress.step}-{ticket.source}-{ticket.batch}"
            open_run(ticket).save(note, progress)


def main() -> None:
    exit_with_parent(os.getppid())
    # Only Cuvee's own logger: the HTTP libraries log signed addresses.
    logging.getLogger("cuvee").setLevel(logging.DEBUG)
    logging.getLogger("cuvee").addHandler(logging.StreamHandler())
    order = msgspec.json.decode(sys.stdin.buffer.read(), type=Order)
    try:
        outcome = Outcome(result=perform(order))
    except CuveeError as error:
        may_heal = isinstance(error, TransientError)
        outcome = Outcome(failure=Failure(error.message, error.hint, may_heal))
    Path(sys.argv[1]).write_bytes(msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
