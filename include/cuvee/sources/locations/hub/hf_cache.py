"""The Hugging Face cache on this machine, where `datasets` and `hf download` leave their files."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuvee.core.hashing import digest
from cuvee.core.units import MIB
from cuvee.sources.locations.hub.transfer import file_address, is_in_git, split_address
from cuvee.spec.listing import SourceFile
from cuvee.store import Store, keys
from cuvee.store.local import file_stamp
from cuvee.store.sealed import cache_value, cached_value

log = logging.getLogger(__name__)

_SHA256_LENGTH = 64


def new_hasher(file: SourceFile) -> Any:
    """A hasher whose digest of the file's bytes is the hash that the Hub lists."""
    if is_in_git(file):
        return hashlib.sha1(b"blob %d\0" % file.size)
    return hashlib.sha256()


def has_listed_hash(file: SourceFile, hasher: Any) -> bool:
    """Whether the bytes that a `new_hasher` was fed are the file's."""
    return bool(hasher.hexdigest() == file.identity.partition(":")[2])


def snapshot_folder(repo: str, commit: str) -> Path:
    """Where the cache keeps a commit's files, under their own names."""
    return _repo_folder(repo) / "snapshots" / commit


def cached_tree(repo: str, commit: str) -> dict[str, SourceFile]:
    """Those of a commit's files that the cache has. Each is a link that is named for its hash."""
    folder = snapshot_folder(repo, commit)
    tree = {}
    for path in folder.rglob("*"):
        if path.is_symlink() and path.is_file():
            name = path.relative_to(folder).as_posix()
            listed_hash = path.readlink().name
            kind = "sha256" if len(listed_hash) == _SHA256_LENGTH else "git"
            uri = file_address(repo, commit, name)
            tree[name] = SourceFile(name, path.stat().st_size, f"{kind}:{listed_hash}", uri=uri)
    return tree


def cached_copy(file: SourceFile) -> Path | None:
    """What the cache has in the file's place, from any commit. Its hash is still to be checked."""
    repo, commit, name = split_address(file.uri)
    blob = _repo_folder(repo) / "blobs" / file.identity.partition(":")[2]
    for path in (blob, snapshot_folder(repo, commit) / name):
        if os.access(path, os.R_OK) and path.stat().st_size == file.size:
            return path
    return None


def read_cached_range(store: Store, file: SourceFile, start: int, end: int) -> bytes | None:
    """A range of the cache's copy, if there is one and all of it has the right hash."""
    path = cached_copy(file)
    if path is None:
        return None
    with suppress(OSError), path.open("rb") as opened:
        stamp = file_stamp(os.fstat(opened.fileno()))
        # Remembered, or each process that reads a range would hash the whole file.
        key = keys.lookup(digest("hub cache", file.identity, os.fsencode(path), stamp))
        is_right = cached_value(store, key, bool)
        if is_right is None:
            hasher = new_hasher(file)
            while data := opened.read(MIB):
                hasher.update(data)
            is_right = has_listed_hash(file, hasher)
            cache_value(store, key, is_right)
            if not is_right:
                warn_of_damage(path)
        opened.seek(start)
        data = opened.read(end - start)
        if is_right and file_stamp(os.fstat(opened.fileno())) == stamp:
            return data
    return None


def warn_of_damage(path: Path) -> None:
    """Tell the user why a file that seems to be cached is downloaded again."""
    log.warning("%s does not have the hash that the Hub lists, so it is not used", path)


def _repo_folder(repo: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"datasets--{repo.replace('/', '--')}"
