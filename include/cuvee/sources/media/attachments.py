"""The media files that a table names. They are pinned with it, and only those are ever read."""

import posixpath
import re
import unicodedata
from functools import lru_cache

from msgspec.structs import replace

from cuvee.core.errors import StoreError
from cuvee.core.hashing import digest
from cuvee.sources import paths
from cuvee.sources.locations.blobs import open_blob
from cuvee.sources.locations.hub import listing as hub_listing
from cuvee.sources.locations.hub.download import download, on_hub
from cuvee.sources.names import is_metadata, named_format
from cuvee.spec.listing import SourceFile, listing_digest
from cuvee.spec.reasons import Dropped, RowError
from cuvee.store import Store, keys, open_store
from cuvee.store.sealed import cache_value, cached_value

# A path from the root, a drive, a home folder or an address.
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z][\w+.-]*:/")


def with_attachments(store: Store, files: list[SourceFile]) -> list[SourceFile]:
    by_folder: dict[str, SourceFile] = {}

    def attached(file: SourceFile) -> SourceFile:
        if named_format(file.name) not in ("jsonl", "table") and not is_metadata(file.name):
            return file
        if (folder := posixpath.dirname(file.uri)) not in by_folder:
            if on_hub(file):
                media = hub_listing.media_beside(store, file.uri)
            else:
                media = paths.media_beside(file)
            key, size = f"{keys.RAW}/{digest(media)}/media.json", sum(one.size for one in media)
            cache_value(store, key, media)
            by_folder[folder] = replace(
                file, attached=listing_digest(media), attached_size=size, attached_at=key
            )
        own = {"name": file.name, "size": file.size, "identity": file.identity}
        return replace(by_folder[folder], uri=file.uri, stamp=file.stamp, **own)

    return list(map(attached, files))


def find_attachment(store: Store, table: SourceFile, name: str) -> SourceFile:
    path = posixpath.normpath(name.replace("\\", "/"))
    if _ABSOLUTE.match(path) or path.partition("/")[0] == "..":
        raise RowError(Dropped.OUTSIDE_SOURCE, name)
    known = _attachments(store.root, table.attached_at) if table.attached_at else {}
    file = known.get(_composed(path)) or known.get(_composed(name))
    if file is None:
        raise RowError(Dropped.MISSING_FILE, name)
    if file.identity == paths.OUTSIDE:
        raise RowError(Dropped.OUTSIDE_SOURCE, f"{name} is a link to another folder")
    return file


def read_attachment(store: Store, file: SourceFile) -> bytes:
    return (download(store, file) if on_hub(file) else open_blob(store, file)).read(0, file.size)


@lru_cache(maxsize=1)
def _attachments(store: str, key: str) -> dict[str, SourceFile]:
    files = cached_value(open_store(store), key, list[SourceFile])
    if files is None:
        raise StoreError(f"{store}/{key} is damaged or gone", "a new run makes it again")
    return {_composed(file.name): file for file in files}


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and a table seldom does."""
    return unicodedata.normalize("NFC", name)
