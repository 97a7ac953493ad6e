"""How many of a source's rows each stage let through."""

from msgspec import Struct

from cuvee.spec.manifest import Manifest, SourceEntry
from cuvee.spec.reasons import Changed, Dropped

_WHILE_ENCODING = {
    Dropped.TEMPLATE_ERROR,
    Dropped.TOO_LONG,
    Dropped.EMPTY,
    Dropped.MASK_UNDERIVABLE,
    Dropped.MASK_EMPTY,
    *Changed,
}


class FunnelRow(Struct, frozen=True):
    name: str
    dropped: dict[str, int]
    changed: dict[str, int]
    rows_left: int


def funnel(manifest: Manifest, source: SourceEntry) -> list[FunnelRow]:
    """A step that is listed twice counts where it first comes."""
    steps = dict.fromkeys(step.name for step in source.recipe.curation)
    stages, left = [], source.rows.read
    recipe = source.recipe
    wanted = {
        "jsonl": recipe.records,
        "metadata": recipe.samples and recipe.samples.metadata,
        "dedup": "dedup" in manifest.settings,
    }
    last = filter(wanted.get, wanted)
    for name in ("read", *steps, *["encode"] * bool(source.tokens), *last):
        dropped, changed = (
            {
                why.partition(".")[2] or why: n
                for why, n in counts.items()
                if _stage_of(why, source) == name
            }
            for counts in (source.rows.dropped, source.rows.changed)
        )
        left -= sum(dropped.values())
        stages.append(FunnelRow(name, dropped, changed, left))
    return stages


def _stage_of(reason: str, source: SourceEntry) -> str:
    if "." in reason:
        return reason.partition(".")[0]
    return "encode" if source.tokens and reason in _WHILE_ENCODING else "read"
