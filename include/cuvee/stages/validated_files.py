"""Files that passed their checks, and have not been written since, are not read or made again."""

import logging
from collections.abc import Callable, Collection
from typing import TypeVar

from msgspec.structs import replace

from cuvee.core.hashing import digest
from cuvee.core.threads import map_hiding_waits, side_by_side
from cuvee.outputs.export import ExportMetadata
from cuvee.parts.trust import require_same_trust
from cuvee.selection.shard_plans import ShardMetadata
from cuvee.selection.signatures import SignatureMetadata
from cuvee.store import Store
from cuvee.store.runs import Run

R = TypeVar("R", ShardMetadata, ExportMetadata, SignatureMetadata)
log = logging.getLogger(__name__)


def problems_of(
    store: Store, key: str, kind: type[R], check: Callable[[R], list[str]]
) -> list[str]:
    """Say what is wrong with the files that the metadata at `key` lists.

    Once they pass `check`, the metadata records their stamps, and they are not read again until a
    stamp changes.
    """
    metadata = store.load_if_sound(key, kind)
    if metadata is None:
        return [f"{key} is missing or damaged"]
    fingerprint = _fingerprint(store, metadata)
    if fingerprint == metadata.validated_fingerprint:
        return []
    problems = check(metadata)
    if not problems:
        store.save(key, replace(metadata, validated_fingerprint=fingerprint))
    return problems


def write_unless_valid(
    run: Run, key: str, kind: type[R], check: Callable[[], list[str]], write: Callable[[], R]
) -> None:
    """Write the files and then their metadata at `key`, unless they are there and sound.

    Files from before a version of fastokens was distrusted are written again.
    """
    distrusted = require_same_trust(run)
    metadata = run.store.load_if_sound(key, kind)
    if metadata and set(metadata.distrusted).issuperset(distrusted):
        problems = check()
        if not problems:
            return
        log.warning("%s; writing it again", problems[0])
    run.store.save(key, replace(write(), distrusted=distrusted))


def still_valid(
    store: Store, keys: list[str], kind: type[R], distrusted: Collection[str] = ()
) -> set[str]:
    """Pick the keys of metadata whose files have passed their checks, and are unchanged since.

    It reads none of the files, and so asks about many at once. Files from before any of the
    `distrusted` versions of fastokens was distrusted do not count as valid.
    """

    def is_valid(key: str) -> bool:
        metadata = store.load_if_sound(key, kind)
        if metadata is None or not metadata.validated_fingerprint:
            return False
        if not set(metadata.distrusted).issuperset(distrusted):
            return False
        return _fingerprint(store, metadata) == metadata.validated_fingerprint

    answers = side_by_side(is_valid, keys)
    return {key for key, valid in zip(keys, answers, strict=True) if valid}


def _fingerprint(store: Store, metadata: R) -> str:
    """A digest of the metadata and of its files' stamps."""
    stamps = [stat.stamp if stat else "" for stat in map_hiding_waits(store.stat, metadata.paths)]
    return digest(replace(metadata, validated_fingerprint=""), stamps)
