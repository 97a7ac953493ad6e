"""Failures that a user can act on. Anything else that is raised is a bug."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from cuvee.core.secrets import hide_secrets


class CuveeError(Exception):
    """A problem, and a hint that gives the next action. Secrets are masked in both."""

    def __init__(self, message: str, hint: str) -> None:
        self.message = hide_secrets(message)
        self.hint = hide_secrets(hint)
        super().__init__(self.message, self.hint)

    def __str__(self) -> str:
        return f"{self.message}\n\nhint: {self.hint}"


class BlendError(CuveeError):
    """The blend file, its lock or an override is wrong."""


class SourceError(CuveeError):
    """A dataset or file is missing, closed to this user, damaged or not data."""


class TokenizerError(CuveeError):
    """The tokenizer cannot be loaded, or cannot do what a source needs."""


class StoreError(CuveeError):
    """The store refused a request or lacks what was asked for."""


class FullDiskError(StoreError):
    """A disk or a bucket has no room left, or its quota is used up."""


class NewerFormatError(CuveeError):
    """A later version of Cuvee wrote this."""


class QualityError(CuveeError):
    """What was built failed its checks."""


class TrainingError(CuveeError):
    """A data module's arguments or files would make training fail, hang or go wrong."""


class TransientError(CuveeError):
    """The same work may succeed later. This is the one kind that the DAG retries."""


def damaged_file(origin: str, detail: object) -> SourceError:
    """Make the error for an input that cannot be parsed, with the parser's words as `detail`."""
    message = f"{origin} is damaged or cut short: {str(detail).strip()}"
    return SourceError(message, "fetch or export the file again")


def require_utf8(path: str, kind: type[CuveeError]) -> None:
    """Refuse a path that is not UTF-8, with an error of this kind.

    Paths are written into manifests, run state and Megatron's arguments, which are all UTF-8.
    """
    try:
        path.encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise kind(f"the path {shown} is not UTF-8", "rename it, or choose another") from None


@contextmanager
def error_context(subject: str, file: str = "") -> Iterator[None]:
    """Start the message of any `CuveeError` in the block with its subject, and with its file."""
    try:
        yield
    except CuveeError as error:
        if error.message.startswith(subject):
            raise
        place = subject if file in error.message else f"{subject}, {file}"
        raise type(error)(f"{place}: {error.message}", error.hint) from None


def source_context(name: str, file: str = "") -> AbstractContextManager[None]:
    """Start the message of any `CuveeError` in the block with the source that it belongs to."""
    return error_context(f"source `{name}`", file)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Find the known name that this may be a mistyped form of."""
    by_folded = {choice.casefold(): choice for choice in known}
    found = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[found[0]] if found else None


def suggest(name: str, known: Iterable[str], plural: str) -> str:
    """Make a hint for a mistyped name: the nearest known one, or else all of them."""
    choices = list(known)
    if meant := nearest(name, choices):
        return f"did you mean `{meant}`?"
    if not choices:
        return f"there are no {plural}"
    return f"the {plural} are: {abbreviate(choices, 30)}"


def abbreviate(names: Iterable[str], limit: int = 5) -> str:
    """List the first few names, and count the rest: `a, b and 3 more`."""
    listed = list(names)
    shown = ", ".join(listed[:limit])
    if len(listed) > limit:
        return f"{shown} and {len(listed) - limit:,} more"
    return shown
