"""`cuvee diff`: what differs between two releases."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from cuvee.outputs.published import Release
from cuvee.spec.blend import Blend
from cuvee.spec.listing import FileChanges, compare_listings
from cuvee.spec.manifest import SETTINGS, Manifest, SourceEntry


class Change(Struct, frozen=True):
    before: Any
    after: Any

    def shown(self, key: str) -> tuple[str, str]:
        return _shown(key, self.before), _shown(key, self.after)


class SourceDiff(Struct, frozen=True):
    name: str
    status: Literal["added", "removed", "changed", "unchanged"]
    changes: dict[str, Change]
    files: FileChanges


class Diff(Struct, frozen=True):
    before: str
    after: str
    settings: dict[str, Change]
    sources: list[SourceDiff]


def diff(before: Release, after: Release) -> Diff:
    old, new = ({s.name: s for s in release.manifest.sources} for release in (before, after))
    sources = [_source_diff(before, after, old.get(n), new.get(n), n) for n in new | old]
    settings = changes(_settings(before.manifest), _settings(after.manifest))
    if old.keys() == new.keys() and list(old) != list(new):
        settings["source order"] = Change(list(old), list(new))
    return Diff(before.reference, after.reference, settings, sources)


def changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Change]:
    pairs = {key: Change(before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair.before != pair.after}


def recipe_settings(source: SourceEntry) -> dict[str, Any]:
    return msgspec.structs.asdict(source.recipe)


def _shown(key: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return "none" if value is None else str(value).lower()
    if key.endswith("_share"):
        return f"{value:.2%}"
    if isinstance(value, dict | list | tuple | Struct):
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return f"{value:,}" if isinstance(value, int) else str(value)


def _source_diff(
    before: Release, after: Release, old: SourceEntry | None, new: SourceEntry | None, name: str
) -> SourceDiff:
    found = changes(_facts(before.manifest, old), _facts(after.manifest, new))
    files = compare_listings(before.listing(old) if old else [], after.listing(new) if new else [])
    if old is None or new is None:
        return SourceDiff(name, "added" if new else "removed", found, files)
    same = not found and (old.listing, old.ledgers) == (new.listing, new.ledgers)
    return SourceDiff(name, "unchanged" if same else "changed", found, files)


def _facts(manifest: Manifest, source: SourceEntry | None) -> dict[str, Any]:
    if source is None:
        return {}
    recipe = recipe_settings(source)
    del recipe["tokenizer"]
    return {
        "commit": source.revision,
        **source.location,
        "weight": source.weight,
        "max_samples": source.max_samples,
        **recipe,
        **source.blending,
        "tokens": source.tokens,
        "documents": source.documents,
        "requested_share": manifest.portion(source).requested,
        "achieved_share": manifest.portion(source).achieved,
        **dict(_flat({"rows": msgspec.structs.asdict(source.rows)})),
    }


def _settings(manifest: Manifest) -> dict[str, Any]:
    # A manifest leaves out defaults; "42 to 7" says more than "nothing to 7".
    defaults = Blend.model_construct(name="", tokenizer="", sources=()).model_dump(
        mode="json", include=SETTINGS
    )
    tokenizer = msgspec.structs.asdict(manifest.tokenizer) if manifest.tokenizer else {}
    settings = dict(_flat(defaults)) | dict(_flat(manifest.settings | {"tokenizer": tokenizer}))
    for name, version in manifest.output_versions.items():
        settings[f"outputs.{name} version"] = version
    return settings


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
