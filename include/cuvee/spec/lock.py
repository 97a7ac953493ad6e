"""The lock: what a blend's loose names stood for when it was resolved."""

from typing import Any

from msgspec import Struct

from cuvee.spec.listing import ListedFile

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
