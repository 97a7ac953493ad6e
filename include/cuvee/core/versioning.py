"""Refuses files written in a format newer than this version knows."""

from cuvee.core.errors import NewerFormatError
from cuvee.core.version import __version__


def require_format(found: object, known: int, origin: str) -> None:
    """Raise if the format number found in `origin` is above the newest that Cuvee knows."""
    if isinstance(found, int) and found > known:
        message = f"{origin} has format {found}, and Cuvee {__version__} reads up to {known}"
        raise NewerFormatError(message, "upgrade Cuvee")
