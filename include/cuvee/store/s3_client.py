"""One boto3 client a process, and its failures in a user's terms."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config

from cuvee.core.errors import CuveeError, SourceError, StoreError, TransientError
from cuvee.core.secrets import connection_prefix
from cuvee.spec.listing import S3Settings
from cuvee.store.base import full_store

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONFLICT = 409
NOT_IMPLEMENTED = 501
_INSUFFICIENT_STORAGE = 507
# Amazon has no quotas, so each server has its own code or words, such as `QuotaExceeded`.
_OVER_QUOTA = re.compile(
    "quota|storage ?(full|cap)|insufficient ?(storage|capacity)", re.IGNORECASE
)
_BODY_ATTEMPTS = 5
_CONFIG = Config(
    retries={"mode": "standard", "max_attempts": 8},
    max_pool_connections=128,
    # Uploads carry Content-MD5, which every S3 server checks; some ignore the newer sums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_CUT_SHORT = (
    exceptions.IncompleteReadError,
    exceptions.ReadTimeoutError,
    exceptions.ResponseStreamingError,
)
_AS_THE_STORE = S3Settings()
# By process, because a forked child would inherit a lock that another thread was holding.
_creating: dict[int, threading.Lock] = {}
# In place of the variables of these names, for a server whose environment is not ours to change.
_given: dict[str, str] = {}


def use_settings(settings: dict[str, str]) -> None:
    """Make this process's clients use these `AWS_` variables in place of the environment's."""
    global _given
    _given = {name: value for name, value in settings.items() if name.startswith("AWS_")}


def client(own: S3Settings | None = None) -> "S3Client":
    """The store's client, or that of a source with settings of its own."""
    environment = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _creating.setdefault(os.getpid(), threading.Lock()):
        settings = own or _AS_THE_STORE
        variables = tuple(_variables(settings).items())
        return _client(os.getpid(), environment, variables, bool(settings.anonymous))


def _variables(own: S3Settings) -> dict[str, str]:
    """What takes the place of the environment's `AWS_` variables."""
    variables = dict(_given)
    if own.connection:
        prefix = connection_prefix(own.connection)
        if f"{prefix}ID" not in os.environ:
            message = f"connection `{own.connection}` is Airflow's, and this is no Airflow task"
            raise SourceError(message, "run the blend's DAG, or give `profile` in its place")
        names = [name for name in os.environ if name.startswith(f"{prefix}AWS_")]
        variables = {name.removeprefix(prefix): os.environ[name] for name in names}
    if own.profile:
        variables = {"AWS_PROFILE": own.profile}
    if own.endpoint_url:
        variables["AWS_ENDPOINT_URL"] = own.endpoint_url
    if own.region:
        variables["AWS_DEFAULT_REGION"] = own.region
    return variables


@lru_cache(maxsize=16)
def _client(
    process: int, environment: object, given: tuple[tuple[str, str], ...], anonymous: bool
) -> "S3Client":
    """Make a client, once for each process and set of variables.

    `process` and `environment` are only the cache's key: a forked child must not share sockets.
    """
    variables = dict(given)
    # boto3 would let the store's variables override what a profile says of its server.
    profile = {}
    if profile_name := variables.get("AWS_PROFILE"):
        profile = botocore.session.Session(profile=profile_name).get_scoped_config()
    session = boto3.Session(
        aws_access_key_id=variables.get("AWS_ACCESS_KEY_ID"),
        aws_secret_access_key=variables.get("AWS_SECRET_ACCESS_KEY"),
        aws_session_token=variables.get("AWS_SESSION_TOKEN") or None,
        region_name=variables.get("AWS_DEFAULT_REGION") or profile.get("region"),
        profile_name=profile_name,
    )
    endpoint = variables.get("AWS_ENDPOINT_URL") or profile.get("endpoint_url")
    config = _CONFIG
    if anonymous:
        config = config.merge(Config(signature_version=botocore.UNSIGNED))
    return session.client("s3", endpoint_url=endpoint, config=config)


def _payer(own: S3Settings | None) -> dict[str, Any]:
    return {"RequestPayer": "requester"} if own and own.requester_pays else {}


def split_uri(uri: str) -> tuple[str, str]:
    """Split an `s3://` address into its bucket and key."""
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def error_code(error: exceptions.ClientError) -> str:
    """S3's name for a failure, such as `NoSuchKey`, or "" if it gave none."""
    return error.response.get("Error", {}).get("Code", "")


def status_code(error: exceptions.ClientError) -> int:
    """The HTTP status of a failure, or 0 if it has none."""
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _is_full(error: exceptions.ClientError) -> bool:
    """Whether a server has no room. A quota of requests comes with another status, and passes."""
    status = status_code(error)
    words = f"{error_code(error)} {error.response.get('Error', {}).get('Message', '')}"
    is_refusal = status in (400, 403, CONFLICT, 413)
    return status == _INSUFFICIENT_STORAGE or (is_refusal and bool(_OVER_QUOTA.search(words)))


def get(
    uri: str,
    start: int = 0,
    end: int | None = None,
    own: S3Settings | None = None,
    **conditions: Any,
) -> tuple[bytes, str]:
    """Read the bytes in `[start, end)` of an object, and its ETag.

    A body that breaks off is fetched again, which boto3 does only for the request.
    """
    bucket, key = split_uri(uri)
    if start or end is not None:
        last = "" if end is None else end - 1
        conditions["Range"] = f"bytes={start}-{last}"
    attempts = 0
    while True:
        try:
            reply = client(own).get_object(Bucket=bucket, Key=key, **conditions, **_payer(own))
            return reply["Body"].read(), reply["ETag"]
        except _CUT_SHORT:
            attempts += 1
            if attempts == _BODY_ATTEMPTS:
                raise
        except exceptions.ClientError as error:
            if error_code(error) == "InvalidRange":
                return b"", ""
            raise


def pages(bucket: str, prefix: str, own: S3Settings | None = None, **options: Any) -> Iterator[Any]:
    """List the objects under a prefix, a reply at a time."""
    paginator = client(own).get_paginator("list_objects_v2")
    yield from paginator.paginate(Bucket=bucket, Prefix=prefix, **options, **_payer(own))


@contextmanager
def translate_errors(uri: str, kind: type[CuveeError] = StoreError) -> Iterator[None]:
    """Turn boto3's failures in the block into errors of this kind, with a hint for each.

    One that may pass becomes a `TransientError`.
    """
    later = "check that the S3 server is up (AWS_ENDPOINT_URL), and run again"
    credentials = (
        "check the credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, "
        "or the `aws_default` connection in Airflow"
    )
    no_bucket = "create the bucket, or correct its name"
    if kind is SourceError:
        credentials += "; a source's `s3` can set `anonymous`, `requester_pays` or its own account"
        no_bucket = "correct its name; if it is on another server, set `endpoint_url` under `s3`"
    try:
        yield
    except exceptions.ClientError as error:
        status, code = status_code(error), error_code(error)
        message = f"cannot use {uri}: {error}"
        if kind is StoreError and _is_full(error):
            raise full_store(message, "make room in that bucket, or raise its quota,") from None
        if status == NOT_IMPLEMENTED:
            raise kind(message, "this S3 server lacks that feature; use another") from None
        if code == "InvalidObjectState":
            hint = "restore it first (`aws s3api restore-object`), which can take hours"
            raise kind(f"{uri} is archived, and cannot be read", hint) from None
        if status >= 500 or status in (408, CONFLICT, 429) or code == "BadDigest":
            raise TransientError(message, later) from None
        raise kind(message, no_bucket if code == "NoSuchBucket" else credentials) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, *_CUT_SHORT) as error:
        raise TransientError(f"cannot reach {uri}: {error}", later) from None
    except exceptions.ParamValidationError:
        raise kind(f"{uri} is not a valid S3 address", "write `s3://bucket/prefix`") from None
    except exceptions.BotoCoreError as error:
        raise kind(f"cannot use {uri}: {error}", credentials) from None
