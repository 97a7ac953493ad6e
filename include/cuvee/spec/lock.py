"""The lock: what a blend's loose names stood for when it was resolved."""

import shlex
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cuvee.spec.errors import BlendError
from cuvee.spec.listing import ListedFile
from cuvee.spec.plain_yaml import parse_mapping, read_text
from cuvee.spec.versioning import require_format

FORMAT = 1


class TokenizerPin(Struct, frozen=True, omit_defaults=True, kw_only=True):
    location: dict[str, str]
    commit: str | None = None
    sha256: str
    transformers: str


class SourcePin(Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    location: dict[str, Any]
    commit: str | None = None
    listing: str
    file_count: int
    size: int
    files: list[ListedFile] = []
    """Only for a few local or S3 files, which have no commit to explain a change."""


class StepPin(Struct, frozen=True, omit_defaults=True, kw_only=True):
    step: str
    location: dict[str, Any]
    commit: str | None = None
    content: str
    """A model's SHA-256, the digest of an evaluation set's files, or a plugin's version."""

    @property
    def name(self) -> str:
        """What the blend calls the step."""
        return str(self.location["name"]) if self.step == "plugin" else self.step


class Lock(Struct, frozen=True, omit_defaults=True):
    format: int
    tokenizer: TokenizerPin | None
    sources: list[SourcePin]
    blend: str | None = None
    """The blend's name, which a release's `config.yaml` no longer has from its file."""
    curation: list[StepPin] = []

    def step_pin(self, step: str, location: dict[str, Any]) -> StepPin | None:
        return next((p for p in self.curation if (p.step, p.location) == (step, location)), None)

    def pin_for(self, location: dict[str, Any]) -> SourcePin | None:
        """Pins go by location, so that names, weights and order can change under a lock."""
        return next((pin for pin in self.sources if pin.location == location), None)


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
