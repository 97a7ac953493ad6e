"""Turns Airflow connections into the variables that boto3 and the Hub client read."""

import os
from collections.abc import Iterable
from typing import cast

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from cuvee.core.errors import SourceError, StoreError
from cuvee.core.secrets import connection_prefix


def credentials(of_sources: Iterable[str] = ()) -> dict[str, str]:
    """The environment variables that let a task reach the Hub, the store and its sources.

    `of_sources` are the connections that sources name. A default connection that does not exist
    gives nothing, and the libraries then use their usual chain.
    """
    found = {}
    hub = _connection("CUVEE_HUB_CONNECTION", "huggingface_default")
    if hub and hub.password is not None:
        found["HF_TOKEN"] = hub.password
    if aws := _connection("CUVEE_AWS_CONNECTION", "aws_default"):
        found |= _aws_variables(aws)
    for name in of_sources:
        try:
            variables = {"ID": name} | _aws_variables(cast(Connection, Connection.get(name)))
        except AirflowNotFoundException:
            hint = "add it, or correct `connection` in the blend"
            raise SourceError(f"Airflow has no connection `{name}`", hint) from None
        found |= {connection_prefix(name) + key: value for key, value in variables.items()}
    return found


def _aws_variables(aws: Connection) -> dict[str, str]:
    extra = aws.extra_dejson
    if extra.get("role_arn"):
        message = f"connection `{aws.conn_id}` has `role_arn`, which Cuvee does not assume"
        raise StoreError(message, "put the role in an AWS profile, and set `profile_name`")
    found = {
        "AWS_ENDPOINT_URL": extra.get("endpoint_url"),
        "AWS_DEFAULT_REGION": extra.get("region_name"),
        "AWS_PROFILE": extra.get("profile_name"),
    }
    if key := aws.login or extra.get("aws_access_key_id"):
        found |= {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": aws.password or extra.get("aws_secret_access_key"),
            # Empty, so that a token in the worker's environment is not paired with this key.
            "AWS_SESSION_TOKEN": extra.get("aws_session_token", ""),
        }
    return {name: value for name, value in found.items() if value is not None}


def _connection(variable: str, default: str) -> Connection | None:
    """The connection that `variable` names, which must exist, or else the default if it does."""
    name = os.environ.get(variable) or default
    try:
        return cast(Connection, Connection.get(name))
    except AirflowNotFoundException:
        if name == default:
            return None
        raise StoreError(
            f"Airflow has no connection `{name}`", f"add it, or unset {variable}"
        ) from None
