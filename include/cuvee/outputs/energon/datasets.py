"""The Energon output: a dataset for each source, which is tars or indexed JSONL."""

import tempfile
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import msgspec

from cuvee.core.errors import source_context
from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback
from cuvee.core.units import MIB
from cuvee.outputs.energon import tars
from cuvee.outputs.energon.meta_files import SPLIT_PARTS, SampleIndex, meta_files
from cuvee.outputs.export import Export, ExportMetadata, OutputFiles, all_row_groups, size_of
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend
from cuvee.spec.manifest import SPLITS
from cuvee.store.runs import Run

_read_contents = msgspec.json.Decoder(tuple[str | None, tars.MemberSizes]).decode
_Sample = tuple[str, str, tars.MemberSizes, bytes | memoryview]


def plans_of_source(shard_plans: list[ShardPlan], source: int) -> list[ShardPlan]:
    return [shard_plan for shard_plan in shard_plans if shard_plan.source == source]


def dataset_folder(blend: Blend, shard_plans: list[ShardPlan], source: int) -> str:
    keys = [shard_plan.key for shard_plan in plans_of_source(shard_plans, source)]
    return digest("energon", keys, bool(blend.sources[source].join))


def plan(blend: Blend, shard_plans: list[ShardPlan]) -> Iterator[Export]:
    for source, spec in enumerate(blend.sources if blend.outputs.energon else ()):
        own, folder = (
            plans_of_source(shard_plans, source),
            dataset_folder(blend, shard_plans, source),
        )
        if spec.sample_type is None:
            yield Export("lines", folder, own, size_of(own), source=source)
            continue
        for number, shard_plan in enumerate(own):
            yield Export("tars", folder, [shard_plan], shard_plan.size, number, source)
        yield Export("index", folder, own, size_of(own) // 10, source=source)


def write_lines(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    with OutputFiles(run, export, "energon") as files:
        for group in all_row_groups(run, export.shard_plans, advance):
            for row, line in group.items("jsonl"):
                split = SPLITS[group.splits[row]]
                files.add_indexed(f"{SPLIT_PARTS[split]}.jsonl", split, line)
    return ExportMetadata(files.records())


def write_tars(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    with OutputFiles(run, export, "energon") as files:
        shards = {}
        for split, key, parts, payload in _samples(
            run, export.shard_plans[0], export.number, advance
        ):
            name = shards[split] = _shard_name(split, export.number)
            files.add_indexed(name, split, b"".join(tars.members(key, parts, payload)))
        for split, name in shards.items():
            files.get(name, split).write(tars.END)
    return ExportMetadata(files.records())


def write_index(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    source = export.shard_plans[0].source
    recipe, is_joined = run.recipe(source).samples, bool(run.blend.sources[source].join)
    assert recipe
    with (
        source_context(run.blend.sources[source].name),
        tempfile.TemporaryDirectory() as scratch,
        OutputFiles(run, export, "energon") as files,
    ):
        index = sample_index(run, export.shard_plans, Path(scratch), advance)
        for name, data in meta_files(index, recipe, export.folder, is_joined).items():
            files.get(f".nv-meta/{name}").write(data)
        with index.path.open("rb") as database:
            while data := database.read(4 * MIB):
                files.get(".nv-meta/index.sqlite").write(data)
    return ExportMetadata(files.records())


def sample_index(
    run: Run, shard_plans: list[ShardPlan], folder: Path, advance: ProgressCallback
) -> SampleIndex:
    samples = (
        (_shard_name(split, number), key, parts)
        for number, shard_plan in enumerate(shard_plans)
        for split, key, parts, _ in _samples(run, shard_plan, number, advance, with_payload=False)
    )
    with source_context(run.blend.sources[shard_plans[0].source].name):
        return SampleIndex(folder / f"{shard_plans[0].source}.sqlite", samples)


def _samples(
    run: Run,
    shard_plan: ShardPlan,
    number: int,
    advance: ProgressCallback,
    with_payload: bool = True,
) -> Iterator[_Sample]:
    """Without a key of its own, a sample is named for its ledger and its row there."""
    before = 0
    for group in all_row_groups(run, [shard_plan], advance):
        splits = group.splits.tolist()
        payloads = group.items("media") if with_payload else repeat((0, b""))
        for (row, contents), (_, payload) in zip(group.items("contents"), payloads, strict=False):
            key, parts = _read_contents(contents)
            name = f"{number:05}_{before + row:08}" if key is None else tars.safe_key(key)
            yield SPLITS[splits[row]], name, parts, payload
        before += len(splits)


def _shard_name(split: str, number: int) -> str:
    return f"{SPLIT_PARTS[split]}-{number:05}.tar"
