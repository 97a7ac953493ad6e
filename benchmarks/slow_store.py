"""The `cuvee` command of any version, with a wait before every call to a store in a folder.

The wait is `STORE_DELAY` seconds. A listing waits once for each 1,000 objects, as S3's does. The
number of waits is left in the file that `STORE_CALLS` names, a byte for each, from every process.
`STORE_MODULE` names another module to run in place of the command.
"""

import os
import runpy
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cuvee.store.local import LocalStore

PAGE_SIZE = 1000
_thread = threading.local()


def round_trip() -> None:
    with open(os.environ["STORE_CALLS"], "ab") as calls:
        calls.write(b".")
    time.sleep(float(os.environ["STORE_DELAY"]))


@contextmanager
def one_request() -> Iterator[None]:
    """A folder's methods call each other where an object store would make a single request."""
    is_outermost = not getattr(_thread, "in_request", False)
    if is_outermost:
        round_trip()
    _thread.in_request = True
    try:
        yield
    finally:
        _thread.in_request = not is_outermost


def slowed(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        with one_request():
            return method(*arguments, **options)

    return call


def slow_down() -> None:
    walk = LocalStore.walk

    def walk_by_pages(store: LocalStore, folder: str) -> Iterator[Any]:
        with one_request():
            stats = list(walk(store, folder))
        for _ in range(len(stats) // PAGE_SIZE):
            round_trip()
        return iter(stats)

    LocalStore.walk = walk_by_pages
    for name in ("read", "read_versioned", "writer", "swap", "stat", "children", "delete"):
        setattr(LocalStore, name, slowed(getattr(LocalStore, name)))


if __name__ == "__main__":
    slow_down()
    runpy.run_module(os.environ.get("STORE_MODULE", "cuvee"), run_name="__main__")
