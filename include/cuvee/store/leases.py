"""How running builds and `cuvee gc` stay out of each other's way.

A build leases something, and then waits for any collection to end before it looks whether that
thing exists. A collection puts up its marker, and then reads the leases. Whichever comes second
sees the other. Both kinds of marker expire, so that a dead process holds nothing up for long.
"""

import logging
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from cuvee.core.errors import CuveeError
from cuvee.store import Store, keys

log = logging.getLogger(__name__)

# A run is alive for this long after the last thing it wrote to its folder.
RUN_SECONDS = 24 * 3600
COLLECTION_SECONDS = 300
_RENEW_SECONDS = 600
# The folder of a run's leases keeps the name under which `gc` of Cuvee 0.1.0 looks for them.
_LEASES = "claims"


def lease(store: Store, run: str, units: Iterable[str]) -> None:
    """Keep these from being collected while the run lives. See `keys.unit` for their names."""
    key = keys.run_state(run, f"{_LEASES}/{uuid.uuid4().hex}")
    store.save(key, list(units))
    waited = False
    while markers := list(store.walk(keys.COLLECTIONS)):
        # Writing again reads the store's clock, which is the one that dates the markers.
        store.put(keys.run_state(run, "alive"), b"{}")
        now = store.stat(keys.run_state(run, "alive"))
        if now and all(now.modified - marker.modified > COLLECTION_SECONDS for marker in markers):
            return
        if not waited:
            log.info("waiting for `cuvee gc` to finish")
        waited = True
        time.sleep(0.5)


class Heartbeat:
    """Keeps a run alive through a long stage. Call it as often as you like."""

    def __init__(self, store: Store, run: str) -> None:
        self._store, self._run, self._last = store, run, time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._last > _RENEW_SECONDS:
            self._last = time.monotonic()
            self._store.put(keys.run_state(self._run, "alive"), b"{}")


def finish(store: Store, run: str) -> None:
    """Give up a run's leases, but leave its state for a retry of its last stage."""
    store.put(keys.run_state(run, "finished"), b"{}")


def forget(store: Store, run: str) -> None:
    """Remove a run's state, and with it its leases."""
    # What cannot be removed now expires.
    with suppress(CuveeError):
        store.delete_folder(f"{keys.RUNS}/{run}")


@contextmanager
def holding(store: Store, units: Iterable[str]) -> Iterator[None]:
    """Lease these for the length of a block, for work that is not part of a run."""
    run = uuid.uuid4().hex
    try:
        lease(store, run, units)
        yield
    finally:
        forget(store, run)


def living_runs(store: Store, now: float) -> dict[str, list[str]]:
    """Each run that may still be working, with what it has leased."""
    states = list(store.walk(keys.RUNS))
    runs = {stat.key.split("/")[1] for stat in states if now - stat.modified < RUN_SECONDS}
    written = {stat.key for stat in states}
    leased: dict[str, list[str]] = {
        r: [] for r in runs if keys.run_state(r, "finished") not in written
    }
    for key in written:
        _, run, *rest = key.split("/")
        if run in leased and rest[:1] == [_LEASES]:
            leased[run] += store.load_if_sound(key, list[str]) or []
    return leased
