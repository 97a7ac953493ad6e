"""The files of Hub datasets, which are identified by the Hub's hashes and copied into the store."""

import posixpath
from collections.abc import Iterator
from functools import partial

from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.sources.locations.base import Entry, Location
from cuvee.sources.locations.hub import client as hub_client
from cuvee.sources.locations.hub.download import HubRanges, download, downloaded, remove_download
from cuvee.sources.locations.hub.listing import repo_files, require_hashes
from cuvee.sources.locations.hub.transfer import is_in_git, split_address
from cuvee.spec.listing import SourceFile
from cuvee.store import Store, keys
from cuvee.store.blobs import Blob
from cuvee.store.sealed import cache_value, cached_value


class Hub(Location):
    """A dataset at one commit: `hf://org/name@commit/path`.

    A blend names it by `hf_dataset` and never by `path`, so that a lock can pin the commit.
    """

    is_copied = True

    def list_files(self, prefix: str) -> Iterator[Entry]:
        repo, commit, folder = split_address(prefix)
        subject = f"dataset {repo}"
        with hub_client.translate_errors(repo, subject):
            files = hub_client.call(partial(repo_files, repo, commit, folder), subject)
        return (Entry(file.uri, file.size, version=file.identity) for file in files.values())

    def identify(self, entry: Entry, name: str) -> SourceFile:
        return SourceFile(name, entry.size, identity=entry.version, uri=entry.uri)

    def open(self, store: Store, file: SourceFile) -> Blob:
        """The store's copy if it has one, or else the ranges that are asked for."""
        return downloaded(store, file) or HubRanges(store, file)

    def media_beside(self, store: Store, table: SourceFile) -> list[SourceFile]:
        """A commit never changes, so the store remembers the answer."""
        repo, commit, path = split_address(table.uri)
        key = keys.lookup(digest("media", repo, commit, posixpath.dirname(path)))
        media = cached_value(store, key, list[SourceFile])
        if media is None:
            media = super().media_beside(store, table)
            require_hashes(repo, media)
            # Offline, these may be only the files that the Hugging Face cache has.
            if not hub_client.is_offline():
                cache_value(store, key, media)
        return media

    def open_whole(
        self, store: Store, file: SourceFile, advance: ProgressCallback = no_progress
    ) -> Blob:
        return download(store, file, advance)

    def has_copy(self, store: Store, file: SourceFile) -> bool:
        return downloaded(store, file) is not None

    def remove_copy(self, store: Store, file: SourceFile) -> None:
        remove_download(store, file)

    def serves_ranges(self, file: SourceFile) -> bool:
        return not is_in_git(file)
