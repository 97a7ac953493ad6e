"""What a drop-in has in place of a blend file and a store."""

import fcntl
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cuvee.config.blend_file import BlendFile, store_uri, validated
from cuvee.spec.blend import Blend
from cuvee.store import keys
from cuvee.store.local import LocalStore


@contextmanager
def scratch_store(output_dir: Path) -> Iterator[str]:
    """The store to cache in: CUVEE_STORE, or else a hidden folder within `output_dir`.

    That folder outlives a failure, so that a second try resumes. It is cleared by the last
    command that succeeds while using it.
    """
    folder = output_dir.absolute() / ".cuvee"
    with LocalStore(str(folder)).translate_errors(""):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a+")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield store_uri(fallback=str(folder / "cache"))
        # Another command may be writing to the same folder.
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _clear(folder / "cache")


def _clear(cache: Path) -> None:
    """Remove a cache, but for what an audit found of fastokens, which later runs must know."""
    if not (cache / keys.DISTRUSTED).exists():
        shutil.rmtree(cache, ignore_errors=True)
        return
    for path in cache.iterdir():
        if path.name != keys.DISTRUSTED:
            shutil.rmtree(path, ignore_errors=True)


def in_memory_blend(given: dict[str, Any]) -> BlendFile:
    """The blend that a drop-in's arguments amount to. Unlike a user's own, it obeys no lock."""
    blend = validated(Blend, given, "the arguments")
    # Relative paths start here, and no lock can lie at such a name.
    return BlendFile(blend, Path.cwd() / f".{uuid.uuid4().hex}.yaml", json.dumps(given, indent=2))
