"""Finds, reads and writes a blend's lock file."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from cuvee.core.errors import BlendError
from cuvee.core.plain_yaml import parse_mapping, read_text
from cuvee.core.versioning import require_format
from cuvee.spec.lock import FORMAT, Lock


def lock_path(blend: Path) -> Path:
    own = blend.with_suffix(".lock")
    # The pair that a release holds, unless that lock is another blend file's.
    is_from_release = blend.name == "config.yaml" and not any(blend.parent.glob("blend.y*ml"))
    released = blend.with_name("blend.lock")
    return released if is_from_release and released.exists() and not own.exists() else own


def lock_command(blend: Path, upgrade: str = "") -> str:
    """For a hint, which should run as it is written."""
    return shlex.join(["cuvee", "lock", str(blend), *(["--upgrade", upgrade] if upgrade else [])])


def read_lock(path: Path) -> Lock | None:
    return parse_lock(read_text(path), str(path)) if path.exists() else None


def parse_lock(text: str, origin: str) -> Lock:
    try:
        # For its limits alone: a lock is typed as YAML types it.
        parse_mapping(text, origin)
        given = msgspec.yaml.decode(text, type=dict[str, Any])
        require_format(given.get("format"), FORMAT, origin)
        return msgspec.convert(given, Lock)
    except (msgspec.DecodeError, BlendError) as error:
        problem = getattr(error, "message", error)
        hint = "restore it from version control, or delete it and run `cuvee lock`"
        raise BlendError(f"{origin} is not a valid lock: {problem}", hint) from None


def lock_text(lock: Lock) -> str:
    header = "# Written by Cuvee. Review it and commit it; do not edit it.\n"
    return header + msgspec.yaml.encode(lock).decode()
