"""A step's model or index in the cache, where workers find it."""

from contextlib import suppress

import msgspec

from cuvee.core.errors import StoreError
from cuvee.store import Store, keys
from cuvee.store.sealed import read_sealed, write_sealed

# What each kind is called within its folder.
MODEL, INDEX = "asset", "index"


def save_asset(store: Store, name: str, data: bytes, kind: str = MODEL) -> None:
    """Cache an asset. MessagePack states its length, so that a cut one is noticed."""
    write_sealed(store, _key(name, kind), msgspec.msgpack.encode(data))


def cached_asset(store: Store, name: str, kind: str = MODEL) -> bytes | None:
    """An asset, or None if `resolve` has to make it."""
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(read_sealed(store, _key(name, kind)) or b"", type=bytes)
    return None


def read_asset(store: Store, name: str, kind: str = MODEL) -> bytes:
    """An asset that `resolve` has made."""
    data = cached_asset(store, name, kind)
    if data is None:
        message = f"{store.uri(_key(name, kind))} is damaged or gone"
        raise StoreError(message, "a new run makes it again")
    return data


def _key(name: str, kind: str) -> str:
    return f"{keys.RAW}/{name}/{kind}"
