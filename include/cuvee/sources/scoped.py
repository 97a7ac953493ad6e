"""Changes a library's global settings only while Cuvee needs them changed."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class SharedScope:
    """A context manager for a global change that several threads may want at once.

    The first to enter makes the change and the last to leave undoes it. If each did so for itself,
    one would undo it under another, and the other would then "restore" the changed value.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change = change
        self._undo = ExitStack()
        self._users = 0
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def _renew_lock(self) -> None:
        """A thread of the parent may have held it."""
        self._lock = threading.Lock()
