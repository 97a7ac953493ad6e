"""The body of every task: find the credentials, hand over the step, report how it went."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec
from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from cuvee.core.errors import CuveeError
from cuvee.core.secrets import printable
from cuvee.runners.airflow.connections import credentials
from cuvee.runners.subprocesses import Failure, Outcome, StageRequest, run_in_subprocess
from cuvee.spec.blend import Blend

log = logging.getLogger("airflow.task")


def run_stage(
    stage: str, task_ref: Callable[[], dict[str, Any]], source: str | None, blend: Blend
) -> Any:
    try:
        request = StageRequest(stage, task_ref(), source, blend.resources.of(stage).cpus)
        secrets = credentials(blend.s3_connections)
        outcome = run_in_subprocess(request, secrets, lambda line: log.info("%s", line))
    except CuveeError as error:
        outcome = Outcome(failure=Failure(error.message, error.hint, retryable=False))
    if failure := outcome.failure:
        get_current_context()["ti"].xcom_push("failure", msgspec.to_builtins(failure))
        # Airflow does not retry after AirflowFailException.
        kind = AirflowException if failure.retryable else AirflowFailException
        raise kind(printable(f"{failure.message}\n\nhint: {failure.hint}"))
    for warning in outcome.result["warnings"] if stage == "publish" else ():
        log.warning("%s", printable(warning))
    return outcome.result
