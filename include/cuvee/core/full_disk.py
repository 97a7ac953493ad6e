"""Turns the many ways in which libraries report a full disk into one error that says where.

A store reports its own. The runners put `reporting_full_disks` around every job and stage, so code
that only writes temporary files needs nothing more.
"""

import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from cuvee.core.errors import CuveeError, FullDiskError, TokenizerError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NO_ROOM_IN_WORDS = re.compile(
    "|".join(
        [
            # pyarrow, Rust and subprocesses pass on the system's words.
            *map(os.strerror, _NO_ROOM),
            # SQLite
            "database or disk is full",
            # numpy's `tofile` and `save`
            r"\d+ requested and \d+ written",
            "Not enough free space to write",
            # `tempfile`, when it could write in none of the usual folders
            "No usable temporary directory",
        ]
    )
)
_THEN = "and run again; finished work is kept"


@contextmanager
def reporting_full_disks() -> Iterator[None]:
    """Raise `FullDiskError` in place of any failure in the block that a full disk caused."""
    try:
        yield
    except FullDiskError:
        raise
    except Exception as error:
        for cause in _causes(error):
            if explained := _explained(cause):
                raise explained from None
        raise


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it, even hidden ones: a reader may have taken one for damage."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _explained(error: BaseException) -> FullDiskError | None:
    """The error to show, if this one says that a disk is full."""
    if isinstance(error, FullDiskError):
        return error
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return _no_room(error.filename, os.strerror(error.errno))
    words = _NO_ROOM_IN_WORDS.search(str(error))
    if words is None:
        return None
    if isinstance(error, TokenizerError):
        # It is loaded in a subprocess, which leaves only a message and may write in two places.
        hint = f"make room in {_temporary_folder()} (TMPDIR) and in HF_HOME, {_THEN}"
        return FullDiskError(error.message, hint)
    if isinstance(error, CuveeError):
        # It may be quoting a row.
        return None
    return _no_room(None, words[0])


def _no_room(path: object, reason: str) -> FullDiskError:
    """A failed write names no file. Outside a store, it can only have been a temporary one."""
    folder = _temporary_folder()
    if isinstance(path, str | os.PathLike):
        name = os.path.abspath(path)
        if not name.startswith(f"{folder}{os.sep}"):
            return FullDiskError(f"no room for {name}: {reason}", f"make room on that disk {_THEN}")
    return FullDiskError(
        f"no room for temporary files in {folder}: {reason}",
        f"make room there or set TMPDIR to a folder on a larger disk, {_THEN}",
    )


def _temporary_folder() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:
        return os.environ.get("TMPDIR", "/tmp")
