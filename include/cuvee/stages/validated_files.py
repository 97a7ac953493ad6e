"""Files that passed their checks, and have not been written since, are not read or made again."""

import logging
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from cuvee.core.hashing import digest
from cuvee.outputs.export import ExportMetadata
from cuvee.parts.trust import require_same_trust
from cuvee.selection.shard_plans import ShardMetadata
from cuvee.store import Store
from cuvee.store.runs import Run

R = TypeVar("R", ShardMetadata, ExportMetadata)
log = logging.getLogger(__name__)


def problems_of(
    store: Store, key: str, kind: type[R], check: Callable[[R], list[str]]
) -> list[str]:
    """What is wrong with the files that the receipt at `key` vouches for."""
    metadata = store.load_if_sound(key, kind)
    if metadata is None:
        return [f"{key} is missing or damaged"]
    stamps = [stat.stamp if (stat := store.stat(path)) else "" for path in metadata.paths]
    state = digest(replace(metadata, validated_fingerprint=""), stamps)
    if state == metadata.validated_fingerprint:
        return []
    problems = check(metadata)
    if not problems:
        store.save(key, replace(metadata, validated_fingerprint=state))
    return problems


def write_unless_valid(
    run: Run, key: str, kind: type[R], check: Callable[[], list[str]], write: Callable[[], R]
) -> None:
    """Write the files of the receipt at `key`, unless they are there and can be trusted."""
    distrusted = require_same_trust(run)
    metadata = run.store.load_if_sound(key, kind)
    if metadata and set(metadata.distrusted).issuperset(distrusted):
        problems = check()
        if not problems:
            return
        log.warning("%s; writing it again", problems[0])
    run.store.save(key, replace(write(), distrusted=distrusted))
