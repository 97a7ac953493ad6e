"""What every call of the Python API shares."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from cuvee.core.full_disk import reporting_full_disks
from cuvee.core.process_state import restoring_warnings

StrPath: TypeAlias = str | os.PathLike[str]

# A build forks its workers, which must not happen while another build's thread holds a lock.
build_lock = threading.RLock()


@contextmanager
def as_library() -> Iterator[None]:
    """Keep a call from printing, and the libraries that it imports from changing `warnings`."""
    # With no handler anywhere, `logging` would write warnings to stderr.
    logger, handler = logging.getLogger("cuvee"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        with restoring_warnings(), reporting_full_disks():
            yield
    finally:
        logger.removeHandler(handler)


def ignore_progress(progress: object) -> None:
    """Stands in for a `progress` that was not given."""
