"""Changes settings of the whole process for one block, and then puts them back.

Cuvee also runs inside other people's programs, whose environment, loggers and warnings filters
are theirs. Some libraries can only be configured through those, or change them on import.
"""

import gc
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast


@contextmanager
def scoped_environment(values: Mapping[str, str], override: bool = False) -> Iterator[None]:
    """Set environment variables within the block. The user's own win, unless `override`.

    Blocks that do not override may overlap on several threads, and still leave nothing behind.
    """
    previous: dict[str, str | None] = {}
    for name, value in values.items():
        current = os.environ.get(name)
        if current is None or override:
            previous[name] = current
            os.environ[name] = value
    try:
        yield
    finally:
        for name, old in previous.items():
            if old is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = old


@contextmanager
def scoped_log_level(name: str, level: int) -> Iterator[None]:
    """Give a logger another level within the block."""
    logger = logging.getLogger(name)
    previous = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(previous)


@contextmanager
def restoring_warnings() -> Iterator[None]:
    """Undo what libraries do to `warnings` in the block: added filters, and capture by `logging`.

    Unlike `warnings.catch_warnings`, it only ever takes filters away, so blocks on several
    threads may end in any order.
    """
    filters = cast(list[Any], warnings.filters)
    filters_before = list(filters)
    was_captured = _warnings_are_logged()
    try:
        yield
    finally:
        filters[:] = [one for one in filters_before if one in filters]
        if _warnings_are_logged() and not was_captured:
            logging.captureWarnings(False)


def _warnings_are_logged() -> bool:
    return getattr(warnings.showwarning, "__module__", None) == "logging"


@contextmanager
def gc_paused() -> Iterator[None]:
    """Spare the garbage collector a block that makes very many objects which all live on."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Freezing and thawing moves everything to the oldest generation, without the passes that
        # would otherwise follow. It would also thaw what the program itself has frozen.
        if gc.get_freeze_count() == 0:
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@contextmanager
def gc_deferred() -> Iterator[None]:
    """Spare the garbage collector a block that makes many objects, and frees them as it ends."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
