"""How running builds and `cuvee gc` stay out of each other's way.

A build leases something, and then waits for any collection to end before it looks whether that
thing exists. A collection puts up its marker, and then reads the leases. Whichever comes second
sees the other. Both kinds of marker expire, so that a dead process holds nothing up for long.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from cuvee.core.errors import CuveeError
from cuvee.core.threads import MANY_THREADS, read_ahead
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
    """Keeps a run alive from a thread, for the length of a `with` block, whatever the block does.

    The thread dies with its process and is not copied by a fork, so a killed build stops renewing
    even if its workers linger.
    """

    def __init__(self, store: Store, run: str) -> None:
        self._store = store
        self._run = run
        self._due = time.monotonic() + _RENEW_SECONDS
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> None:
        self._token = _beating.set((*_beating.get(), self))
        self.start()

    def __exit__(self, *failure: object) -> None:
        _beating.reset(self._token)
        self.stop()

    def renew(self) -> None:
        """Give a sign of life now. A failure is only logged: many more are due before it counts."""
        self._due = time.monotonic() + _RENEW_SECONDS
        try:
            self._store.put(keys.run_state(self._run, "alive"), b"{}")
        except CuveeError as error:
            log.warning("could not renew this run's lease: %s", error.message)

    def start(self) -> None:
        """Start the thread, which renews whenever that is due."""
        self._stopping.clear()
        self._thread = threading.Thread(target=self._beat, name="cuvee-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the thread, and wait for any write that it has begun."""
        self._stopping.set()
        if self._thread is not None:
            self._thread.join()
            self._thread = None

    def _beat(self) -> None:
        while not self._stopping.wait(self._due - time.monotonic()):
            self.renew()


_beating: ContextVar[tuple[Heartbeat, ...]] = ContextVar("heartbeats", default=())


@contextmanager
def heartbeats_paused() -> Iterator[None]:
    """End the threads of the caller's heartbeats for a block that forks.

    A child would inherit, for ever locked, any lock that such a thread held while it wrote.
    """
    heartbeats = _beating.get()
    for heartbeat in heartbeats:
        heartbeat.stop()
    try:
        yield
    finally:
        for heartbeat in heartbeats:
            heartbeat.start()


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
    lease_keys = []
    for key in sorted(written):
        _, run, *rest = key.split("/")
        if run in leased and rest[:1] == [_LEASES]:
            lease_keys.append(key)
    loaded = read_ahead(lambda key: store.load_if_sound(key, list[str]), lease_keys, MANY_THREADS)
    for key, units in zip(lease_keys, loaded, strict=True):
        leased[key.split("/")[1]] += units or []
    return leased
