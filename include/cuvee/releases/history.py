"""`cuvee releases`: what a store has published."""

from functools import partial

from msgspec import Struct

from cuvee.core.errors import StoreError
from cuvee.core.threads import MANY_THREADS, read_ahead, side_by_side
from cuvee.outputs.published import Release, all_releases
from cuvee.releases.catalog import require_blend
from cuvee.releases.pointer import read_latest
from cuvee.store import Store, keys


class Entry(Struct, frozen=True):
    """One release, as a line of the store's history."""

    blend: str
    release: str
    built_at: str
    built_by: str
    sources: int
    tokens: int
    latest: bool
    experiment: bool
    rolled_back: bool
    label: str = ""
    documents: int = 0

    @property
    def states(self) -> list[str]:
        """The words that mark it in a list."""
        flags = {
            "latest": self.latest,
            "experiment": self.experiment,
            "rolled back": self.rolled_back,
        }
        return [name for name, is_set in flags.items() if is_set]


def releases_of(store: Store, blend: str | None) -> list[Release]:
    """Open the releases of one blend, or of all, newest first within each."""
    if blend is not None:
        require_blend(store, blend)
    blends = store.children(keys.BLENDS) if blend is None else [blend]
    if not blends:
        raise StoreError(f"{store.root} has no releases", "name the store with `--store`")
    by_blend = side_by_side(partial(all_releases, store), blends)
    return [release for releases in by_blend for release in releases]


def history(store: Store, blend: str | None = None) -> list[Entry]:
    """Describe the releases of one blend, or of all, newest first within each."""
    releases = releases_of(store, blend)
    blends = list(dict.fromkeys(release.manifest.blend for release in releases))
    found = read_ahead(partial(read_latest, store), blends, MANY_THREADS)
    pointers = dict(zip(blends, found, strict=True))
    all_facts = read_ahead(Release.facts, releases, MANY_THREADS)
    entries = []
    for release, facts in zip(releases, all_facts, strict=True):
        manifest = release.manifest
        latest, _ = pointers[manifest.blend]
        entries.append(
            Entry(
                blend=manifest.blend,
                release=manifest.release,
                built_at=facts.built_at,
                built_by=facts.built_by,
                sources=len(manifest.sources),
                tokens=manifest.tokens,
                latest=bool(latest and latest.release == manifest.release),
                experiment=facts.experiment,
                rolled_back=bool(latest and manifest.release in latest.rolled_back_from),
                label=facts.label,
                documents=sum(source.documents for source in manifest.sources),
            )
        )
    return entries
