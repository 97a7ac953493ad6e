"""Hands a step to `cuvee.runners.task`. This side imports nothing heavy."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cuvee.core.secrets import hide_secrets, printable

# Begins the log line with which a job names its source and file.
STARTING = "starting on "


class StageRequest(Struct, frozen=True):
    stage: str
    task_ref: dict[str, Any]
    source: str | None = None
    cpus: float | None = None


class Failure(Struct, frozen=True):
    message: str
    hint: str
    retryable: bool


class Outcome(Struct, frozen=True):
    result: Any = None
    failure: Failure | None = None


def run_in_subprocess(
    request: StageRequest, secrets: dict[str, str], log: Callable[[str], None]
) -> Outcome:
    """Secrets travel in the environment alone."""
    with tempfile.TemporaryDirectory() as scratch:
        outcome = Path(scratch, "outcome.json")
        # Airflow adds folders to the path at run time, and Cuvee may lie in one of them.
        path = os.pathsep.join(filter(None, sys.path))
        subject = f"source `{request.source}`" if request.source else ""
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "cuvee.runners.task", outcome],
            env=os.environ | secrets | {"PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            try:
                with process.stdin:
                    process.stdin.write(msgspec.json.encode(request))
                for line in process.stdout:
                    text = printable(hide_secrets(line.decode(errors="replace").rstrip()))
                    subject = text.removeprefix(STARTING) if text.startswith(STARTING) else subject
                    log(text)
                process.wait()
            finally:
                process.kill()
        if process.returncode == 0:
            return msgspec.json.decode(outcome.read_bytes(), type=Outcome)
    message = f"the {request.stage} step ended with status {process.returncode}"
    message += f", last working on {subject}" if subject else ""
    hint = "its log has the cause; status -9 usually means too little `memory` in `resources`"
    return Outcome(failure=Failure(message, hint, retryable=True))
