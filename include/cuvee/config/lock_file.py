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
    """Where a blend file's lock lies, or would be written: beside it, with the suffix `.lock`.

    A release holds the pair `config.yaml` and `blend.lock`, which therefore also go together.
    """
    own = blend.with_suffix(".lock")
    if blend.name != "config.yaml" or own.exists():
        return own
    released = blend.with_name("blend.lock")
    belongs_to_another = any(blend.parent.glob("blend.y*ml"))
    return released if released.exists() and not belongs_to_another else own


def lock_command(blend: Path, upgrade: str = "") -> str:
    """What a hint tells the user to run, in a form that runs as it is written."""
    if not blend.exists():
        # The blend was given as a dict.
        return f"cuvee.lock(blend, upgrade=[{upgrade!r}])" if upgrade else "cuvee.lock(blend)"
    words = ["cuvee", "lock", str(blend)]
    if upgrade:
        words += ["--upgrade", upgrade]
    return shlex.join(words)


def read_lock(path: Path) -> Lock | None:
    """The lock in a file, or None if there is no such file."""
    return parse_lock(read_text(path), str(path)) if path.exists() else None


def parse_lock(text: str, origin: str) -> Lock:
    """Parse and validate a lock. `origin` names it in errors."""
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
    """A lock as it is written to a file."""
    header = "# Written by Cuvee. Review it and commit it; do not edit it.\n"
    return header + msgspec.yaml.encode(lock).decode()
