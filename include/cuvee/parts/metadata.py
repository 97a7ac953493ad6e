"""The cache of processed parts: tokens, a ledger, and a receipt that is written last."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

import xxhash
from msgspec import UNSET, Struct, UnsetType

from cuvee.core.errors import source_context
from cuvee.core.hashing import digest
from cuvee.core.threads import read_ahead
from cuvee.core.units import MIB
from cuvee.parts.folders import parts_folder, parts_identity
from cuvee.parts.trust import distrusted_versions
from cuvee.sources import cuts
from cuvee.sources.cuts import Part
from cuvee.sources.reading import split_info
from cuvee.spec.listing import SourceFile
from cuvee.spec.recipe import Recipe
from cuvee.store import Store, keys
from cuvee.store.base import Write
from cuvee.store.runs import Run

TOKEN_BLOCK_SIZE = 4 * MIB
EXAMPLES_PER_REASON = 20
_MANY_FILES = 1000


class Example(Struct, frozen=True):
    row: int
    offset: int
    line: int
    reason: str
    detail: str
    excerpt: str


class PartMetadata(Struct, frozen=True):
    built_by: str
    """The run that made it."""
    rows: int
    lines: int
    tokens: int
    token_hashes: list[str]
    """One for each `TOKEN_BLOCK_SIZE` bytes, so that any stretch can be checked on its own."""
    ledger_hash: str
    why_slow: str | None
    """Why fastokens was not used, if it was not."""
    fallback_documents: int
    examples: list[Example]
    side_hashes: dict[str, list[str]] = {}
    """As `token_hashes`, for each other file of the part, by its suffix."""
    fastokens: str | UnsetType = UNSET
    """The version that was installed. Receipts of Cuvee 0.1.0 do not say."""

    def is_suspect(self, distrusted: list[str]) -> bool:
        """Whether one of those versions of fastokens may have made its tokens."""
        if self.why_slow or not distrusted:
            return False
        return self.fastokens is UNSET or self.fastokens in distrusted


class SealedReceipt(Struct, frozen=True):
    """Selection trusts a receipt's counts, so the receipt has a checksum too."""

    metadata: PartMetadata
    digest: str


class PartFiles(ExitStack):
    """Writes a part's files, by suffix, and hashes each block of them."""

    def __init__(self, store: Store, key: str) -> None:
        super().__init__()
        self._store, self._key = store, key
        self._files: dict[str, tuple[Write, list[xxhash.xxh3_128]]] = {}
        self._room: Counter[str] = Counter()

    def write(self, suffix: str, data: memoryview) -> None:
        if suffix not in self._files:
            writer = self._store.writer(f"{self._key}.{suffix}")
            self._files[suffix] = self.enter_context(writer), []
        write, hashers = self._files[suffix]
        write(data)
        while data:
            if not self._room[suffix]:
                hashers.append(xxhash.xxh3_128())
                self._room[suffix] = TOKEN_BLOCK_SIZE
            piece, data = data[: self._room[suffix]], data[self._room[suffix] :]
            hashers[-1].update(piece)
            self._room[suffix] -= len(piece)

    def hashes(self) -> dict[str, list[str]]:
        return {
            suffix: [hasher.hexdigest() for hasher in hashers]
            for suffix, (_, hashers) in self._files.items()
        }


def part_key(part: Part, recipe: Recipe) -> str:
    return f"{parts_folder(part.file, recipe)}/{part.label}"


def part_identity(part: Part, recipe: Recipe) -> str:
    return f"{parts_identity(part.file, recipe)}/{part.label}"


def load_receipt(run: Run, source: int, part: Part, distrusted: list[str]) -> PartMetadata | None:
    """None if the part has to be built: it is not cached, or is damaged, or is suspect."""
    sealed = run.store.load_if_sound(f"{part_key(part, run.recipe(source))}.json", SealedReceipt)
    if sealed is None or sealed.digest != digest(sealed.metadata):
        return None
    return None if sealed.metadata.is_suspect(distrusted) else sealed.metadata


def save_receipt(store: Store, part: Part, recipe: Recipe, metadata: PartMetadata) -> None:
    store.save(f"{part_key(part, recipe)}.json", SealedReceipt(metadata, digest(metadata)))


def is_capped(run: Run, source: int) -> bool:
    return bool(run.blend.target_tokens or run.blend.sources[source].max_samples)


def parts_with_receipts(run: Run, source: int) -> Iterator[tuple[Part, PartMetadata | None]]:
    """A source's parts in row order, each with its receipt if it is cached."""
    files, recipe = run.files(source), run.recipe(source)
    if is_capped(run, source):
        with source_context(run.blend.sources[source].name):
            split_infos = list(
                read_ahead(lambda file: split_info(run.store, file), files, threads=16)
            )
        parts = cuts.parts_in_sampled_order(
            files, split_infos, run.blend.seed, run.blend.sources[source].files_at_once
        )
    else:
        parts = cuts.parts_in_input_order(files)
    # One listing of the cache answers for a thousand files a request.
    known = set(run.store.children(keys.PARTS)) if len(files) > _MANY_FILES else None
    distrusted = distrusted_versions(run)

    def with_receipt(part: Part) -> tuple[Part, PartMetadata | None]:
        is_absent = known is not None and _folder_name(part.file, recipe) not in known
        return part, None if is_absent else load_receipt(run, source, part, distrusted)

    return read_ahead(with_receipt, parts, threads=16)


def _folder_name(file: SourceFile, recipe: Recipe) -> str:
    return parts_folder(file, recipe).rpartition("/")[2]
