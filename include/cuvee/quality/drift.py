"""Compares a refreshed release with the one before it."""

from typing import Any

import msgspec

from cuvee.core.hashing import digest
from cuvee.quality.metrics import MetricRow
from cuvee.quality.rules import Rule, Severity, between
from cuvee.spec.blend import Quality
from cuvee.spec.manifest import Manifest, SourceEntry
from cuvee.spec.recipe import Recipe

PREFIX = "drift_"


def locations_digest(manifest: Manifest) -> str:
    return digest([source.location for source in manifest.sources])


def same_blend(before: Manifest, after: Manifest, last_locations: str) -> bool:
    """Whether only the data can have changed. Someone who edits a blend expects a difference.

    The same files in another place keep their release, so `before` may name an earlier place.
    """

    def wishes(manifest: Manifest) -> Any:
        return manifest.settings, [
            (s.name, s.weight, s.max_samples, s.blending, _as_written(s.recipe))
            for s in manifest.sources
        ]

    same_places = locations_digest(after) in (locations_digest(before), last_locations)
    return same_places and wishes(before) == wishes(after)


def _as_written(recipe: Recipe) -> Recipe:
    """A step's model or evaluation set is data too."""
    steps = tuple(msgspec.structs.replace(step, asset="") for step in recipe.curation)
    return msgspec.structs.replace(recipe, algorithm=0, curation=steps)


def drift_table(before: Manifest, after: Manifest) -> list[MetricRow]:
    return [
        _row(old, new, before.release)
        for old, new in zip(before.sources, after.sources, strict=True)
    ]


def drift_rules(quality: Quality, accepted: bool) -> list[Rule]:
    severity: Severity = "warning" if accepted else "error"
    since = "since release {previous}"
    shrink = f"past `quality.max_shrink` ({quality.max_shrink:g})"
    return [
        Rule(
            f"{PREFIX}tokens",
            between("shrink", severity, max_value=quality.max_shrink),
            f"shrank from {{previous_tokens:,}} to {{tokens:,}} {{unit}} {since}, {shrink}",
        ),
        Rule(
            f"{PREFIX}kept_rows",
            between("kept_fall", severity, max_value=quality.max_shrink),
            f"keeps {{kept:.1%}} of its rows, down from {{previous_kept:.1%}} {since}, {shrink}",
        ),
        Rule(
            f"{PREFIX}document_length",
            between("shift", severity, max_value=quality.max_shift),
            f"shifted from {{previous_mean:,.0f}} to {{mean:,.0f}} tokens a document {since}, "
            f"past `quality.max_shift` ({quality.max_shift:g})",
        ),
    ]


def _row(old: SourceEntry, new: SourceEntry, previous: str) -> MetricRow:
    means = [source.amount / source.documents for source in (old, new)]
    kept = [source.rows.kept / source.rows.read for source in (old, new)]
    # A sample overshoots its budget by part of a document, which is no measure of its size.
    sizes = [min(source.amount, source.budget or source.amount) for source in (old, new)]
    return {
        "source": new.name,
        "previous": previous,
        "unit": "tokens" if new.tokens else "samples",
        "previous_tokens": old.amount,
        "tokens": new.amount,
        "shrink": 1 - sizes[1] / sizes[0],
        "previous_kept": kept[0],
        "kept": kept[1],
        "kept_fall": kept[0] - kept[1],
        "previous_mean": means[0],
        "mean": means[1],
        "shift": max(means) / min(means) - 1,
    }
