"""Opens published releases. A release exists once its manifest does."""

import re
from dataclasses import dataclass
from functools import partial

from msgspec import Struct

from cuvee.formats.data_args import data_blend
from cuvee.releases.pointer import read_latest
from cuvee.spec.errors import StoreError, require_utf8, suggest
from cuvee.spec.fields import NAME
from cuvee.spec.findings import QualityReport, Rejected
from cuvee.spec.identity import digest
from cuvee.spec.listing import ListedFile
from cuvee.spec.manifest import FORMAT, Manifest, SourceEntry, TokenizerEntry
from cuvee.spec.versioning import require_format
from cuvee.store import MissingKeyError, Store, keys
from cuvee.store.threads import read_ahead
from cuvee.tokens.snapshot import Snapshot, load_snapshot

OWN_FILES = ("config.yaml", "blend.lock", "quality.json", "rejected.json", "run.json")
MOVED = "data_blend.txt names the store's earlier location; `cuvee pull` writes one for a new place"
RELEASE_ID = re.compile(r"[0-9a-f]{12}")


class RunFacts(Struct, frozen=True):
    """Who first built a release, when and with what. None of it enters the release id."""

    built_at: str
    built_by: str
    experiment: bool
    engine: str
    versions: dict[str, str]
    label: str = ""
    licenses: dict[str, str] = {}
    """By source: what the blend states, or else the dataset's card."""


class _Stamped(Struct):
    format: int


@dataclass(frozen=True)
class Release:
    store: Store
    manifest: Manifest

    @property
    def reference(self) -> str:
        return f"{self.manifest.blend}@{self.manifest.release}"

    @property
    def folder(self) -> str:
        return self.store.uri(self.unit)

    @property
    def unit(self) -> str:
        return keys.unit(self.key(""))

    @property
    def tokenizer(self) -> TokenizerEntry:
        if self.manifest.tokenizer is None:
            raise StoreError(f"{self.reference} has no tokens", "load it with `energon_loader`")
        return self.manifest.tokenizer

    def snapshot(self) -> Snapshot:
        return load_snapshot(self.store, self.tokenizer.sha256)

    def shared_files(self) -> list[str]:
        """The keys that it needs outside its own folder."""
        tokenizer = self.manifest.tokenizer
        files = [keys.tokenizer(tokenizer.sha256)] if tokenizer else []
        for source in self.manifest.sources:
            files += [keys.listing(source.listing), *(ledger.path for ledger in source.ledgers)]
            files += [
                f"{shard.prefix}.{kind}" for shard in source.shards for kind in ("bin", "idx")
            ]
        return list(dict.fromkeys([*files, *(file.path for file in self.manifest.files)]))

    def recorded_hashes(self) -> dict[str, str]:
        """The SHA-256 of each shard and output, and the digest of each ledger, by key."""
        hashes = {file.path: file.sha256 for file in self.manifest.files}
        for source in self.manifest.sources:
            hashes |= {ledger.path: ledger.digest for ledger in source.ledgers}
            for shard in source.shards:
                hashes[f"{shard.prefix}.bin"] = shard.bin_sha256
                hashes[f"{shard.prefix}.idx"] = shard.idx_sha256
        return hashes

    def listing(self, source: SourceEntry) -> list[ListedFile]:
        key = keys.listing(source.listing)
        files = self.store.load(key, list[ListedFile])
        if digest(files) != source.listing:
            message = f"{self.store.uri(key)} does not match its digest"
            raise StoreError(message, "building the blend again restores it")
        return files

    def key(self, name: str) -> str:
        return keys.release_file(self.manifest.blend, self.manifest.release, name)

    def facts(self) -> RunFacts:
        return self.store.load(self.key("run.json"), RunFacts)

    def quality(self) -> QualityReport:
        return self.store.load(self.key("quality.json"), QualityReport)

    def rejected(self) -> dict[str, list[Rejected]]:
        return self.store.load(self.key("rejected.json"), dict[str, list[Rejected]])

    def points_here(self) -> bool:
        """False once a store has been moved, because `data_blend.txt` holds absolute paths."""
        expected = data_blend(self.manifest, self.store.uri).encode()
        return self.store.read(self.key("data_blend.txt")) == expected

    def source(self, name: str) -> SourceEntry:
        sources = {source.name: source for source in self.manifest.sources}
        if name not in sources:
            message = f"{self.reference} has no source `{name}`"
            raise StoreError(message, suggest(name, sources, "sources"))
        return sources[name]


def open_release(store: Store, reference: str) -> Release:
    """`name` means the blend's latest release, and `name@id` a particular one."""
    require_utf8(store.root, StoreError)
    blend, pinned, release = reference.partition("@")
    if not NAME.fullmatch(blend) or (pinned and not RELEASE_ID.fullmatch(release)):
        hint = "write a blend's name, or `name@id` with the id's 12 characters"
        raise StoreError(f"`{reference}` does not name a release", hint)
    if not pinned and (latest := read_latest(store, blend)[0]):
        release = latest.release
    if release and (found := find_release(store, blend, release)):
        return found
    require_blend(store, blend)
    problem = f"no release {release}" if release else "no latest release"
    hint = suggest(release, release_ids(store, blend), "releases")
    raise StoreError(f"blend `{blend}` has {problem} in {store.root}", hint)


def find_release(store: Store, blend: str, release: str) -> Release | None:
    key = keys.manifest(blend, release)
    try:
        require_format(store.load(key, _Stamped).format, FORMAT, store.uri(key))
        return Release(store, store.load(key, Manifest))
    except MissingKeyError:
        return None


def latest_release(store: Store, blend: str) -> Release | None:
    latest, _ = read_latest(store, blend)
    return find_release(store, blend, latest.release) if latest else None


def all_releases(store: Store, blend: str) -> list[Release]:
    """Newest first."""
    found = read_ahead(partial(find_release, store, blend), store.children(keys.releases(blend)))
    return sorted(filter(None, found), key=lambda release: release.facts().built_at, reverse=True)


def require_blend(store: Store, blend: str) -> None:
    if blend not in (blends := store.children(keys.BLENDS)):
        hint = "name the store with `--store`, as an `output_dir` needs too"
        if blend in store.children(keys.REPORTS):
            hint = f"its builds failed their checks: see {store.uri(f'{keys.REPORTS}/{blend}')}"
        elif blends:
            hint = f"{suggest(blend, blends, 'blends')}\n      Otherwise, {hint}"
        raise StoreError(f"{store.root} has no blend `{blend}`", hint)


def release_ids(store: Store, blend: str) -> list[str]:
    folders = store.children(keys.releases(blend))
    return [release for release in folders if store.stat(keys.manifest(blend, release))]
