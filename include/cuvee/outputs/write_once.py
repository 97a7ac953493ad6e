"""Writes a release's shared files, and never changes one that a manifest names.

A file's name says what it holds, but not which library wrote it. So when a receipt is lost, writing
the file again could give other bytes, and break every release that has recorded its hash.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache

from cuvee.core.errors import QualityError
from cuvee.outputs.published import all_releases
from cuvee.parts.trust import CAUGHT, distrusted_versions
from cuvee.store import Store, keys, open_store
from cuvee.store.base import Write
from cuvee.store.runs import Run

# Another version of the library gives these other bytes for the same content.
_LIBRARY_BYTES = (".idx.parquet", ".npy", "/index.sqlite")


@dataclass
class PendingFile:
    write: Write
    kept_instead: str | None = None
    """Afterwards: the hash of an equivalent file that was there, and stayed."""


class _KeepStoredError(Exception):
    """Makes the store's writer discard the draft."""


def stored_sha256(store: Store, key: str) -> str:
    hasher = hashlib.sha256()
    for data in store.stream(key):
        hasher.update(data)
    return hasher.hexdigest()


@dataclass(frozen=True)
class WriteOnce:
    """Opens the files that one receipt will vouch for."""

    run: Run
    metadata_key: str

    @contextmanager
    def writer(
        self,
        key: str,
        written_hash: Callable[[], str],
        expected_size: int = 0,
        stored_hash: Callable[[Store, str], str] = stored_sha256,
    ) -> Iterator[PendingFile]:
        """`written_hash` is asked when the block ends, and both are hashes as manifests list."""
        store = self.run.store
        may_be_racing = key.endswith(_LIBRARY_BYTES) and not store.stat(key)
        with suppress(_KeepStoredError), store.writer(key, expected_size) as write:
            pending = PendingFile(write)
            yield pending
            stored = stored_hash(store, key) if store.stat(key) else None
            if stored == written_hash():
                raise _KeepStoredError
            if self._keeps(key, stored, written_hash(), may_be_racing):
                pending.kept_instead = stored
                raise _KeepStoredError

    def _keeps(self, key: str, stored: str | None, written: str, may_be_racing: bool) -> bool:
        """Whether a different file stays in place of the draft. Raises if neither will do."""
        run = self.run
        if stored is None and not run.store.stat(self.metadata_key):
            return False
        is_suspect = bool(distrusted_versions(run))
        is_equivalent = key.endswith(_LIBRARY_BYTES) and not is_suspect
        published = _published(run.store.root, run.id).get(key, {})
        # One that appeared during this write is another build's, which may be about to publish.
        if stored and is_equivalent and (stored in published or may_be_racing):
            return True
        if not published or (written in published and stored not in published):
            return False
        release = published.get(stored or "") or next(iter(published.values()))
        if stored in published and is_suspect:
            raise QualityError(
                f"{CAUGHT}, and {key} of release {release} differs from what transformers gives",
                "do not train on that release; build into another store, or delete its folder "
                "under blends/ and build again",
            )
        raise QualityError(
            f"{key} would be written with other bytes than release {release} recorded",
            "build with the library versions in that release's run.json, or into another store",
        )


@lru_cache(maxsize=1)
def _published(root: str, run: str) -> dict[str, dict[str, str]]:
    """For each shared file, the hashes that manifests give it, and a release that gives each."""
    store, found = open_store(root), defaultdict[str, dict[str, str]](dict)
    for blend in store.children(keys.BLENDS):
        for release in all_releases(store, blend):
            for key, recorded in release.recorded_hashes().items():
                found[key][recorded] = release.reference
    return found
