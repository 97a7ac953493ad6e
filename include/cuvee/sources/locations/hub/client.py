"""Calls to the Hub: retries for failures that may pass, and advice for those that will not."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from cuvee.core.errors import CuveeError, SourceError, TransientError
from cuvee.sources.locations.hub.quiet import quiet_hub

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
log = logging.getLogger(__name__)

ATTEMPTS = 8
FIRST_WAIT = 0.5
_LONGEST_WAIT = 330  # The Hub's rate limits reset every five minutes.

OFFLINE_HINT = (
    "unset it; to build offline, lock the blend, and have its inputs in the store or the "
    "Hugging Face cache"
)


def is_offline() -> bool:
    """Whether `HF_HUB_OFFLINE` forbids requests."""
    from huggingface_hub import is_offline_mode

    return is_offline_mode()


def call(request: Callable[[], T], subject: str) -> T:
    """Make a request with the Hub's libraries, and retry it. `subject` says what it is for."""
    failures = 0
    while True:
        try:
            with quiet_hub:
                return request()
        except Exception as error:
            failures += 1
            back_off(error, failures, subject)


def back_off(error: Exception, failures: int, subject: str) -> None:
    """Wait before another try, if one may help. Otherwise raise."""
    import httpx2

    wait = FIRST_WAIT * 2 ** min(failures - 1, 5) * random.uniform(1, 1.5)
    response = _response(error)
    if response is not None and (response.status_code in (408, 429) or response.is_server_error):
        problem = f"HTTP {response.status_code}"
        wait += _requested_wait(response)
    elif _cause(error, httpx2.LocalProtocolError):
        # Its text quotes the header, and so the token.
        raise SourceError("the Hub token holds a stray character", "set HF_TOKEN again") from None
    elif broken := _cause(error, httpx2.TransportError):
        problem = str(broken) or type(broken).__name__
    else:
        raise error
    if failures >= ATTEMPTS:
        hint = "check the network and HF_ENDPOINT, and run again; finished downloads are kept"
        raise TransientError(f"the Hub keeps failing for {subject}: {problem}", hint) from None
    wait = min(wait, _LONGEST_WAIT)
    log.warning("the Hub failed for %s (%s); trying again in %.0f s", subject, problem, wait)
    time.sleep(wait)


@contextmanager
def translate_errors(
    repo: str, subject: str, kind: type[CuveeError] = SourceError
) -> Iterator[None]:
    """Turn the Hub's refusals into errors with advice. A `SourceError` is taken for a dataset's."""
    from huggingface_hub import errors

    sign_in = (
        "set HF_TOKEN, run `hf auth login`, or add the `huggingface_default` connection in Airflow"
    )
    try:
        yield
    except errors.GatedRepoError as error:
        section = "datasets/" if kind is SourceError else ""
        page = f"https://huggingface.co/{section}{repo}"
        if error.response.status_code == 401:
            message = f"{subject} is gated, and no valid token was sent"
            raise kind(message, f"accept its terms at {page}, then {sign_in}") from None
        message = f"{subject} is gated, and this token's account has no access"
        raise kind(message, f"request access at {page}, and let the token read it") from None
    except errors.RevisionNotFoundError:
        hint = "correct the revision; if a lock pins a commit that is gone, upgrade the lock"
        raise kind(f"{subject}: the Hub has no such revision", hint) from None
    except errors.RepositoryNotFoundError:
        hint = f"check the spelling; if it is private, {sign_in}"
        raise kind(f"{subject} was not found on the Hub", hint) from None
    except errors.OfflineModeIsEnabled:
        message = f"{subject} needs the Hub, and HF_HUB_OFFLINE is set"
        raise kind(message, OFFLINE_HINT) from None
    except errors.HFValidationError as error:
        raise kind(f"{subject}: {error}", "check the spelling") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        message = f"the Hub refused {subject}: HTTP {status} {error.server_message or ''}".strip()
        hint = f"check the name; if it needs a token, {sign_in}"
        if status == 402:
            hint = (
                "a download limit is used up: wait for it to reset, or set HF_TOKEN to a token of "
                "an account with a higher one; finished downloads are kept"
            )
        raise kind(message, hint) from None


def _requested_wait(response: "httpx2.Response") -> int:
    """How many seconds the Hub asks a client to stay away."""
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    limit = parse_ratelimit_headers(response.headers)
    if limit and limit.remaining == 0:
        return int(limit.reset_in_seconds)
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it. `datasets` wraps HTTP failures in errors of its own."""
    while error is not None:
        yield error
        if error.__cause__ or error.__suppress_context__:
            error = error.__cause__
        else:
            error = error.__context__


def _cause(error: Exception, kind: type[Exception]) -> Exception | None:
    return next((cause for cause in _causes(error) if isinstance(cause, kind)), None)


def _response(error: Exception) -> "httpx2.Response | None":
    import httpx2

    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((found for found in responses if isinstance(found, httpx2.Response)), None)
