"""`cuvee gc`: removes what no kept release and no running build needs."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from cuvee.core.errors import StoreError, TransientError
from cuvee.core.threads import read_ahead
from cuvee.outputs.published import Release, all_releases
from cuvee.parts.folders import cache_folders
from cuvee.releases.pointer import read_latest
from cuvee.store import Store, keys, leases
from cuvee.store.base import Stat

# Failure reports and remembered lookups belong to no release, and are small.
_KEPT_FOR_SECONDS = 30 * 24 * 3600
_SWEPT = (
    keys.BLENDS,
    keys.RUNS,
    keys.LEDGERS,
    keys.SHARDS,
    keys.OUTPUTS,
    keys.PARTS,
    keys.RAW,
    keys.LISTINGS,
    keys.TOKENIZERS,
    keys.REPORTS,
    keys.COLLECTIONS,
)


class Collection(Struct, frozen=True):
    deleted: bool
    releases: list[str]
    files: dict[str, int]
    sizes: dict[str, int]
    running_builds: int


def collect(store: Store, keep: int | None = None, delete: bool = False) -> Collection:
    """With `keep`, each blend keeps that many of its newest releases, and its latest."""
    # Listing is slow, so it comes before the marker that makes builds wait.
    stats = [stat for folder in _SWEPT for stat in store.walk(folder) if keys.is_ours(stat.key)]
    with _marker(store) if delete else _no_marker() as (now, renew):
        # Claims before manifests: a build that ends in between has published by then.
        runs = leases.living_runs(store, now)
        needed = {unit for units in runs.values() for unit in units}
        needed |= {f"{keys.RUNS}/{run}" for run in runs}
        dropped = []
        for blend in store.children(keys.BLENDS):
            latest, _ = read_latest(store, blend)
            for age, release in enumerate(all_releases(store, blend)):
                renew()
                is_latest = latest and latest.release == release.manifest.release
                if keep is None or age < keep or is_latest or release.unit in needed:
                    needed.update(_needs(release))
                else:
                    dropped.append(release)
        garbage = [stat for stat in stats if _is_garbage(stat, needed, now)]
        if delete:
            # What vouches for other files goes first, so that an interruption misleads no one.
            manifests = [release.key("manifest.json") for release in dropped]
            metadata_files = [stat.key for stat in garbage if stat.key.endswith(".json")]
            rest = [stat.key for stat in garbage if not stat.key.endswith(".json")]
            for doomed in (manifests, metadata_files, rest):
                for _ in read_ahead(store.delete, doomed, threads=16):
                    renew()
    files, sizes = Counter[str](), Counter[str]()
    for stat in garbage:
        files[stat.key.partition("/")[0]] += 1
        sizes[stat.key.partition("/")[0]] += stat.size
    references = [release.reference for release in dropped]
    return Collection(delete, references, dict(files), dict(sizes), len(runs))


def _needs(release: Release) -> Iterator[str]:
    """Its own files, and the cache that makes its next refresh quick."""
    yield release.unit
    yield from map(keys.unit, release.shared_files())
    for source in release.manifest.sources:
        yield from cache_folders(release.listing(source), source.recipe)


def _is_garbage(stat: Stat, needed: set[str], now: float) -> bool:
    age, folder = now - stat.modified, stat.key.partition("/")[0]
    if stat.key.endswith(".tmp") and age > leases.RUN_SECONDS:
        return True
    if folder == keys.COLLECTIONS:
        return age > leases.COLLECTION_SECONDS
    if folder == keys.REPORTS or stat.key.startswith(keys.LOOKUPS):
        return age > _KEPT_FOR_SECONDS
    return keys.unit(stat.key) not in needed and folder not in needed


@contextmanager
def _no_marker() -> Iterator[tuple[float, Callable[[], None]]]:
    yield time.time(), lambda: None


@contextmanager
def _marker(store: Store) -> Iterator[tuple[float, Callable[[], None]]]:
    """Make builds wait. Yields the store's time, and a function that keeps the marker fresh."""
    key, renewed = f"{keys.COLLECTIONS}/{uuid.uuid4().hex}.json", time.time()

    def renew() -> None:
        nonlocal renewed
        silence = time.time() - renewed
        if silence > leases.COLLECTION_SECONDS / 2:
            raise TransientError("gc stalled, and builds may have gone ahead", "run it again")
        if silence > leases.COLLECTION_SECONDS / 10:
            renewed = time.time()
            store.put(key, b"{}")

    store.put(key, b"{}")
    try:
        if (stat := store.stat(key)) is None:
            raise StoreError(f"{store.uri(key)} vanished once written", "check the store")
        yield stat.modified, renew
    finally:
        store.delete(key)
