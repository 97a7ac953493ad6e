"""Bytes that can be read by range, wherever they lie."""

from cuvee.sources.locations.disk import LocalFile
from cuvee.sources.locations.hub.download import HubRanges, downloaded, on_hub
from cuvee.spec.listing import SourceFile
from cuvee.store import Store
from cuvee.store.blobs import Blob


def open_blob(store: Store, file: SourceFile) -> Blob:
    if on_hub(file):
        return downloaded(store, file) or HubRanges(store, file)
    if file.uri.startswith("s3://"):
        from cuvee.sources.locations.s3 import S3File

        return S3File(file)
    return LocalFile(file)
