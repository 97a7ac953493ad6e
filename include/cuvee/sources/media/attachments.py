"""The media files that a table names. They are pinned with it, and only those are ever read."""

import posixpath
import re
import unicodedata
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from cuvee.core.errors import StoreError
from cuvee.core.hashing import digest
from cuvee.sources.locations import location_of
from cuvee.sources.locations.base import OUTSIDE
from cuvee.sources.names import is_metadata, named_format
from cuvee.spec.listing import SourceFile, listing_digest
from cuvee.spec.reasons import Dropped, RowError
from cuvee.store import Store, keys, open_store
from cuvee.store.sealed import cache_value, cached_value

# A path from the root, a drive, a home folder or an address.
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z][\w+.-]*:/")
_LONGEST_PLAINLY_COMPOSED = 256


def with_attachments(store: Store, files: list[SourceFile]) -> list[SourceFile]:
    """Make the media beside each table a part of its identity, so that a lock covers them too."""
    by_folder: dict[str, _MediaFolder] = {}
    result = []
    for file in files:
        if named_format(file.name) in ("jsonl", "table") or is_metadata(file.name):
            folder = posixpath.dirname(file.uri)
            if folder not in by_folder:
                by_folder[folder] = _list_media(store, file)
            media = by_folder[folder]
            file = replace(
                file, attached=media.digest, attached_size=media.size, attached_at=media.key
            )
        result.append(file)
    return result


class _MediaFolder(NamedTuple):
    """The media of one folder, in sum."""

    digest: str
    size: int
    key: str
    """Where the store keeps their list."""


def _list_media(store: Store, table: SourceFile) -> _MediaFolder:
    """List the media beside a table, and leave the list in the store for the workers."""
    media = location_of(table).media_beside(store, table)
    key = f"{keys.RAW}/{digest(media)}/media.json"
    cache_value(store, key, media)
    return _MediaFolder(listing_digest(media), sum(file.size for file in media), key)


def find_attachment(store: Store, table: SourceFile, name: str) -> SourceFile:
    """The pinned file that a row names. Any other name is an error of that row."""
    path = posixpath.normpath(name.replace("\\", "/"))
    if _ABSOLUTE.match(path) or path.partition("/")[0] == "..":
        raise RowError(Dropped.OUTSIDE_SOURCE, name)
    known = _attachments(store.root, table.attached_at) if table.attached_at else {}
    file = known.get(_composed(path)) or known.get(_composed(name))
    if file is None:
        raise RowError(Dropped.MISSING_FILE, name)
    if file.identity == OUTSIDE:
        raise RowError(Dropped.OUTSIDE_SOURCE, f"{name} is a link to another folder")
    return file


def read_attachment(store: Store, file: SourceFile) -> bytes:
    """All the bytes of a file that `find_attachment` gave."""
    return location_of(file).open_whole(store, file).read(0, file.size)


@lru_cache(maxsize=1)
def _attachments(store: str, key: str) -> dict[str, SourceFile]:
    """The list that `_list_media` left, by name."""
    files = cached_value(open_store(store), key, list[SourceFile])
    if files is None:
        raise StoreError(f"{store}/{key} is damaged or gone", "a new run makes it again")
    return {_composed(file.name): file for file in files}


def _composed(name: str) -> str:
    """A name in NFC. macOS stores an accent apart from its letter, and a table seldom does."""
    if len(name) > _LONGEST_PLAINLY_COMPOSED and not name.isascii():
        name = _in_canonical_order(name)
    return unicodedata.normalize("NFC", name)


def _in_canonical_order(name: str) -> str:
    """Decompose a name and sort each stack of accents, which NFC would do in quadratic time."""
    decomposed = "".join(unicodedata.normalize("NFD", character) for character in name)
    runs = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
    return "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
