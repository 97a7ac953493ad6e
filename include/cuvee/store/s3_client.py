"""One boto3 client a process, and its failures in a user's terms."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import boto3
from botocore import exceptions
from botocore.config import Config

from cuvee.spec.errors import CuveeError, StoreError, TransientError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_BODY_ATTEMPTS = 5
_CONFIG = Config(
    retries={"mode": "standard", "max_attempts": 8},
    max_pool_connections=32,
    # Uploads carry Content-MD5, which every S3 server checks; some ignore the newer sums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_CUT_SHORT = (
    exceptions.IncompleteReadError,
    exceptions.ReadTimeoutError,
    exceptions.ResponseStreamingError,
)
_creating = threading.Lock()
# In place of the variables of these names, for a server whose environment is not ours to change.
_given: dict[str, str] = {}


def use_settings(settings: dict[str, str]) -> None:
    global _given
    _given = {name: value for name, value in settings.items() if name.startswith("AWS_")}


def client() -> "S3Client":
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _creating:
        return _client(os.getpid(), settings, tuple(_given.items()))


@lru_cache(maxsize=1)
def _client(process: int, settings: object, given: tuple[tuple[str, str], ...]) -> "S3Client":
    """The first two are only the cache's key: a forked child must not share sockets."""
    value = dict(given).get
    session = boto3.Session(
        aws_access_key_id=value("AWS_ACCESS_KEY_ID"),
        aws_secret_access_key=value("AWS_SECRET_ACCESS_KEY"),
        aws_session_token=value("AWS_SESSION_TOKEN") or None,
        region_name=value("AWS_DEFAULT_REGION"),
        profile_name=value("AWS_PROFILE"),
    )
    return session.client("s3", endpoint_url=value("AWS_ENDPOINT_URL"), config=_CONFIG)


def split_uri(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def error_code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def get(uri: str, start: int = 0, end: int | None = None, **conditions: Any) -> tuple[bytes, str]:
    """A range and its ETag. boto3 retries a request, but not a body that breaks off."""
    bucket, key = split_uri(uri)
    if start or end is not None:
        conditions["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
    attempts = 0
    while True:
        try:
            reply = client().get_object(Bucket=bucket, Key=key, **conditions)
            return reply["Body"].read(), reply["ETag"]
        except _CUT_SHORT:
            if (attempts := attempts + 1) == _BODY_ATTEMPTS:
                raise
        except exceptions.ClientError as error:
            if error_code(error) == "InvalidRange":
                return b"", ""
            raise


def pages(bucket: str, prefix: str, **options: Any) -> Iterator[Any]:
    yield from (
        client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, **options)
    )


@contextmanager
def explained(uri: str, kind: type[CuveeError] = StoreError) -> Iterator[None]:
    later = "check that the S3 server is up (AWS_ENDPOINT_URL), and run again"
    credentials = (
        "check the credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, "
        "or the `aws_default` connection in Airflow"
    )
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        message = f"cannot use {uri}: {error}"
        if status >= 500 or status in (408, 429) or error_code(error) == "BadDigest":
            raise TransientError(message, later) from None
        if error_code(error) == "NoSuchBucket":
            raise kind(message, "create the bucket, or correct its name") from None
        raise kind(message, credentials) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, *_CUT_SHORT) as error:
        raise TransientError(f"cannot reach {uri}: {error}", later) from None
    except exceptions.ParamValidationError:
        raise kind(f"{uri} is not a valid S3 address", "write `s3://bucket/prefix`") from None
    except exceptions.BotoCoreError as error:
        raise kind(f"cannot use {uri}: {error}", credentials) from None
