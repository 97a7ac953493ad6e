"""A step's model or index in the cache, where workers find it."""

from contextlib import suppress

from xxhash import xxh3_128_digest

from cuvee.core.errors import StoreError
from cuvee.store import MissingKeyError, Store, keys

# What each kind is called within its folder.
MODEL, INDEX = "asset", "index"


def save_asset(store: Store, name: str, data: bytes, kind: str = MODEL) -> None:
    store.put(_key(name, kind), xxh3_128_digest(data) + data)


def cached_asset(store: Store, name: str, kind: str = MODEL) -> bytes | None:
    with suppress(MissingKeyError):
        sealed = store.read(_key(name, kind))
        if xxh3_128_digest(data := sealed[16:]) == sealed[:16]:
            return data
    return None


def read_asset(store: Store, name: str, kind: str = MODEL) -> bytes:
    if (data := cached_asset(store, name, kind)) is None:
        raise StoreError(
            f"{store.uri(_key(name, kind))} is damaged or gone", "a new run makes it again"
        )
    return data


def _key(name: str, kind: str) -> str:
    return f"{keys.RAW}/{name}/{kind}"
