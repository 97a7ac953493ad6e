"""Energon's dataset for each source: tars if it has a `sample_type`, or else indexed JSONL."""

import tempfile
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import msgspec

from cuvee.core.errors import source_context
from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback
from cuvee.core.units import MIB
from cuvee.outputs.energon import tars
from cuvee.outputs.energon.meta_files import SPLIT_PARTS, SampleIndex, database_digest, meta_files
from cuvee.outputs.export import Export, ExportMetadata, OutputFiles, all_row_groups, size_of
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend
from cuvee.spec.manifest import SPLITS
from cuvee.store.base import Bytes
from cuvee.store.runs import Run

_read_contents = msgspec.json.Decoder(tuple[str | None, tars.MemberSizes]).decode


class _StoredSample(NamedTuple):
    split: str
    key: str
    members: tars.MemberSizes
    payload: bytes | memoryview
    """The members' bytes, back to back."""


def plans_of_source(shard_plans: list[ShardPlan], source: int) -> list[ShardPlan]:
    """Pick out the shard plans of the source with this index."""
    return [shard_plan for shard_plan in shard_plans if shard_plan.source == source]


def dataset_folder(blend: Blend, shard_plans: list[ShardPlan], source: int) -> str:
    """Name a source's dataset for all that decides its bytes."""
    keys = [shard_plan.key for shard_plan in plans_of_source(shard_plans, source)]
    return digest("energon", keys, bool(blend.sources[source].join))


def plan_datasets(blend: Blend, shard_plans: list[ShardPlan]) -> Iterator[Export]:
    """Plan one export for a source of JSONL; for tars, one a shard plan and one for the index."""
    for source, spec in enumerate(blend.sources):
        own = plans_of_source(shard_plans, source)
        folder = dataset_folder(blend, shard_plans, source)
        if spec.sample_type is None:
            yield Export("lines", folder, own, size_of(own), source=source)
            continue
        for number, shard_plan in enumerate(own):
            size = shard_plan.size
            yield Export("tars", folder, [shard_plan], size, number=number, source=source)
        yield Export("index", folder, own, size_of(own) // 10, source=source)


def write_lines(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    """Write a source's rows as a JSONL file and its index, for each split."""
    with OutputFiles(run, export) as files:
        for group in all_row_groups(run, export.shard_plans, advance):
            for row, line in group.items("jsonl"):
                split = SPLITS[group.splits[row]]
                _add_indexed(files, f"{SPLIT_PARTS[split]}.jsonl", split, line)
    return ExportMetadata(files.records())


def write_tars(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    """Write one shard plan's samples as a tar and its index, for each split."""
    (shard_plan,) = export.shard_plans
    with OutputFiles(run, export) as files:
        names = {}
        for split, key, members, payload in _samples(run, shard_plan, export.number, advance):
            names[split] = _shard_name(split, export.number)
            _add_indexed(files, names[split], split, b"".join(tars.members(key, members, payload)))
        for split, name in names.items():
            files.get(name, split).write(tars.END)
    return ExportMetadata(files.records())


def write_index(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    """Write the `.nv-meta` folder that describes all of a source's tars."""
    source = export.shard_plans[0].source
    spec, recipe = run.blend.sources[source], run.recipe(source).samples
    assert recipe
    with (
        source_context(spec.name),
        tempfile.TemporaryDirectory() as scratch,
        OutputFiles(run, export) as files,
    ):
        index = sample_index(run, export.shard_plans, Path(scratch), advance)
        for name, data in meta_files(index, recipe, export.folder, bool(spec.join)).items():
            files.get(f".nv-meta/{name}").write(data)
        file = files.get(".nv-meta/index.sqlite", content_digest=database_digest)
        with index.path.open("rb") as database:
            while data := database.read(4 * MIB):
                file.write(data)
    return ExportMetadata(files.records())


def sample_index(
    run: Run, shard_plans: list[ShardPlan], folder: Path, advance: ProgressCallback
) -> SampleIndex:
    """Build a source's `index.sqlite` in a scratch folder, without reading its media."""

    def entries() -> Iterator[tuple[str, str, tars.MemberSizes]]:
        for number, shard_plan in enumerate(shard_plans):
            for sample in _samples(run, shard_plan, number, advance, with_payload=False):
                yield _shard_name(sample.split, number), sample.key, sample.members

    source = shard_plans[0].source
    with source_context(run.blend.sources[source].name):
        return SampleIndex(folder / f"{source}.sqlite", entries())


def _add_indexed(files: OutputFiles, name: str, split: str, sample: Bytes) -> None:
    """Append a sample to a file, whose index holds where each starts and where the last ends."""
    file, index = files.get(name, split), files.get(f"{name}.idx", split)
    if not file.documents:
        index.write(bytes(8))
    file.write(sample)
    file.documents += 1
    index.write(file.tell().to_bytes(8, "little"))


def _samples(
    run: Run,
    shard_plan: ShardPlan,
    number: int,
    advance: ProgressCallback,
    with_payload: bool = True,
) -> Iterator[_StoredSample]:
    """Read the kept samples. One without a key is named for its ledger and its row there."""
    rows_before = 0
    for group in all_row_groups(run, [shard_plan], advance):
        splits = group.splits.tolist()
        payloads = group.items("media") if with_payload else repeat((0, b""))
        for (row, contents), (_, payload) in zip(group.items("contents"), payloads, strict=False):
            own_key, members = _read_contents(contents)
            if own_key is None:
                key = f"{number:05}_{rows_before + row:08}"
            else:
                key = tars.safe_key(own_key)
            yield _StoredSample(SPLITS[splits[row]], key, members, payload)
        rows_before += len(splits)


def _shard_name(split: str, number: int) -> str:
    return f"{SPLIT_PARTS[split]}-{number:05}.tar"
