"""Runs a command so that its failures read as a few lines and a hint."""

import errno
import gc
import io
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from cuvee.core.errors import CuveeError
from cuvee.core.secrets import printable
from cuvee.terminal.output import log_to_stderr


def run_program(command: Callable[[], object]) -> None:
    """Be the main function of a program: own its logging, signals and exit status."""
    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A corpus has characters that the terminal's encoding may lack.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwind on these as on Ctrl-C, so that servers stop and half-written files are removed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        command()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except CuveeError as error:
        _fail(error)
    except UnicodeEncodeError as error:
        # Python passes on the stray bytes of an argument or a path as these.
        if not "\udc80" <= error.object[error.start] <= "\udcff":
            raise
        text = error.object[max(error.start - 60, 0) : error.end + 60]
        _fail(CuveeError(f"`{text}` is not UTF-8", "rename it, or choose another"))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _fail(CuveeError(str(error), "make room, or set TMPDIR to a larger disk"))
    finally:
        # The process is about to end, and need not search the libraries' objects for garbage.
        gc.freeze()


def _fail(error: CuveeError) -> NoReturn:
    sys.exit(printable(f"error: {error}"))
