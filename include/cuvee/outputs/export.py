"""An export is one job's share of an output."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec
from msgspec import Struct

from cuvee.core.errors import source_context
from cuvee.core.jobs import ProgressCallback
from cuvee.outputs.write_once import WriteOnce
from cuvee.selection.row_groups import RowGroup, row_groups
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.manifest import OutputFile, OutputRows
from cuvee.store import keys
from cuvee.store.base import Bytes, Sink
from cuvee.store.runs import Run


class Export(Struct, frozen=True):
    kind: str
    folder: str
    """A digest of all that decides its bytes. The exports of one dataset share it."""
    shard_plans: list[ShardPlan]
    size: int
    number: int = 0
    source: int | None = None
    """None if it mixes sources."""
    spans: list[tuple[int, int, int]] = []
    """For packs: each segment's window, and the tokens between which its rows start."""
    texts: dict[str, str] = {}
    """Small files that are known as soon as it is planned."""

    @property
    def metadata_key(self) -> str:
        # Under the plain name, Cuvee 0.1.0 left the counts out of a second pack format's receipt.
        kind = f"counted-{self.kind}" if self.spans else self.kind
        return f"{keys.OUTPUTS}/{self.folder}.{kind}-{self.number}.json"

    def path(self, name: str) -> str:
        return f"{keys.OUTPUTS}/{self.folder}/{name}"


class ExportMetadata(Struct, frozen=True):
    files: list[OutputFile]
    rows: list[tuple[int, OutputRows]] = []
    """By the source's number, because a receipt outlives a change of its name."""
    validated_fingerprint: str = msgspec.field(default="", name="sound_at")
    """A digest of the files and their stamps, from when they last passed validation."""
    distrusted: list[str] = []
    """The versions of fastokens that had no part in it."""

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]


def size_of(shard_plans: list[ShardPlan]) -> int:
    return sum(shard_plan.size for shard_plan in shard_plans)


def all_row_groups(
    run: Run, shard_plans: list[ShardPlan], advance: ProgressCallback
) -> Iterator[RowGroup]:
    for shard_plan in shard_plans:
        with source_context(run.blend.sources[shard_plan.source].name):
            for group in row_groups(run, shard_plan):
                yield group
                # Keeps the run's claims alive, and lets the job be stopped.
                advance(0)
        advance(shard_plan.size)


class HashedFile(Sink):
    """A file of an output, which is hashed as it is written."""

    def __init__(
        self, files: ExitStack, once: WriteOnce, described: OutputFile, expected_size: int
    ) -> None:
        self._store, self._described, self._hasher = once.run.store, described, hashlib.sha256()
        writer = once.writer(described.path, self._hasher.hexdigest, expected_size)
        self._pending = files.enter_context(writer)
        super().__init__(self._pending.write)
        self.documents = self.tokens = self.packs = 0

    def write(self, data: Bytes) -> int:  # type: ignore[override]
        self._hasher.update(data)
        return super().write(data)

    def record(self) -> OutputFile:
        counts = {"documents": self.documents, "tokens": self.tokens, "packs": self.packs}
        sha256, size = self._hasher.hexdigest(), self.tell()
        if self._pending.kept_instead:
            sha256, size = self._pending.kept_instead, self._store.size(self._described.path)
        return msgspec.structs.replace(self._described, sha256=sha256, size=size, **counts)


class OutputFiles(ExitStack):
    """Opens each file at its first use, so that none is empty. They appear when the block ends."""

    def __init__(self, run: Run, export: Export, output: str) -> None:
        super().__init__()
        self._once = WriteOnce(run, export.metadata_key)
        self._export, self._output = export, output
        self._files: dict[str, HashedFile] = {}

    def get(self, name: str, split: str = "") -> HashedFile:
        if name not in self._files:
            described = OutputFile(self._output, split, self._export.path(name), "", 0)
            self._files[name] = HashedFile(self, self._once, described, self._export.size)
        return self._files[name]

    def add_indexed(self, name: str, split: str, sample: Bytes) -> None:
        """Energon's index holds where each sample starts, and where the last one ends."""
        file, index = self.get(name, split), self.get(f"{name}.idx", split)
        if not file.documents:
            index.write(bytes(8))
        file.write(sample)
        file.documents += 1
        index.write(file.tell().to_bytes(8, "little"))

    def records(self) -> list[OutputFile]:
        return [self._files[name].record() for name in sorted(self._files)]
