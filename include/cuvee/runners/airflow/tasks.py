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
from cuvee.runners.subprocesses import Failure, Order, Outcome, carry_out
from cuvee.spec.blend import Blend

log = logging.getLogger("airflow.task")


def run_step(
    step: str, ticket: Callable[[], dict[str, Any]], source: str | None, blend: Blend
) -> Any:
    try:
        order = Order(step, ticket(), source, blend.resources.of(step).cpus)
        secrets = credentials(blend.s3_connections)
        outcome = carry_out(order, secrets, lambda line: log.info("%s", line))
    except CuveeError as error:
        outcome = Outcome(failure=Failure(error.message, error.hint, may_heal=False))
    if failure := outcome.failure:
        get_current_context()["ti"].xcom_push("failure", msgspec.to_builtins(failure))
        # Airflow does not retry after AirflowFailException.
        kind = AirflowException if failure.may_heal else AirflowFailException
        raise kind(printable(f"{failure.message}\n\nhint: {failure.hint}"))
    for warning in outcome.result["warnings"] if step == "publish" else ():
        log.warning("%s", printable(warning))
    return outcome.result
