"""A local folder or an S3 prefix behind one small interface."""

from cuvee.core.errors import StoreError, require_utf8
from cuvee.store.base import MissingKeyError, Store
from cuvee.store.local import LocalStore

__all__ = ["MissingKeyError", "Store", "open_store"]


def open_store(uri: str) -> Store:
    """Open the store at a folder or an `s3://bucket/prefix`. Nothing is read or written yet."""
    if uri.startswith("s3://"):
        from cuvee.store.s3 import S3Store

        require_utf8(uri, StoreError)
        return S3Store(uri)
    if "://" in uri:
        raise StoreError(f"cannot use {uri} as a store", "give a folder or `s3://bucket/prefix`")
    return LocalStore(uri)
