"""The Energon output: a dataset for each source, which is tars or indexed JSONL."""

import tempfile
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import msgspec

from cuvee.core.errors import about_source
from cuvee.core.hashing import digest
from cuvee.core.jobs import Advance
from cuvee.core.units import MIB
from cuvee.outputs.energon import tars
from cuvee.outputs.energon.meta_files import SPLIT_PARTS, SampleIndex, meta_files
from cuvee.outputs.export import Export, ExportReceipt, OutputFiles, all_stretches, size_of
from cuvee.selection.shard_plans import Segment
from cuvee.spec.blend import Blend
from cuvee.spec.manifest import SPLITS
from cuvee.store.runs import Run

_read_contents = msgspec.json.Decoder(tuple[str | None, tars.Parts]).decode
_Sample = tuple[str, str, tars.Parts, bytes | memoryview]


def segments_of(segments: list[Segment], source: int) -> list[Segment]:
    return [segment for segment in segments if segment.source == source]


def dataset_folder(blend: Blend, segments: list[Segment], source: int) -> str:
    keys = [segment.key for segment in segments_of(segments, source)]
    return digest("energon", keys, bool(blend.sources[source].join))


def plan(blend: Blend, segments: list[Segment]) -> Iterator[Export]:
    for source, spec in enumerate(blend.sources if blend.outputs.energon else ()):
        own, folder = segments_of(segments, source), dataset_folder(blend, segments, source)
        if spec.sample_type is None:
            yield Export("lines", folder, own, size_of(own), source=source)
            continue
        for number, segment in enumerate(own):
            yield Export("tars", folder, [segment], segment.size, number, source)
        yield Export("index", folder, own, size_of(own) // 10, source=source)


def write_lines(run: Run, export: Export, advance: Advance) -> ExportReceipt:
    with OutputFiles(run, export, "energon") as files:
        for stretch in all_stretches(run, export.segments, advance):
            for row, line in stretch.items("jsonl"):
                split = SPLITS[stretch.splits[row]]
                files.add_indexed(f"{SPLIT_PARTS[split]}.jsonl", split, line)
    return ExportReceipt(files.records())


def write_tars(run: Run, export: Export, advance: Advance) -> ExportReceipt:
    with OutputFiles(run, export, "energon") as files:
        shards = {}
        for split, key, parts, payload in _samples(run, export.segments[0], export.number, advance):
            name = shards[split] = _shard_name(split, export.number)
            files.add_indexed(name, split, b"".join(tars.members(key, parts, payload)))
        for split, name in shards.items():
            files.get(name, split).write(tars.END)
    return ExportReceipt(files.records())


def write_index(run: Run, export: Export, advance: Advance) -> ExportReceipt:
    source = export.segments[0].source
    recipe, is_joined = run.recipe(source).samples, bool(run.blend.sources[source].join)
    assert recipe
    with (
        about_source(run.blend.sources[source].name),
        tempfile.TemporaryDirectory() as scratch,
        OutputFiles(run, export, "energon") as files,
    ):
        index = sample_index(run, export.segments, Path(scratch), advance)
        for name, data in meta_files(index, recipe, export.folder, is_joined).items():
            files.get(f".nv-meta/{name}").write(data)
        with index.path.open("rb") as database:
            while data := database.read(4 * MIB):
                files.get(".nv-meta/index.sqlite").write(data)
    return ExportReceipt(files.records())


def sample_index(run: Run, segments: list[Segment], folder: Path, advance: Advance) -> SampleIndex:
    samples = (
        (_shard_name(split, number), key, parts)
        for number, segment in enumerate(segments)
        for split, key, parts, _ in _samples(run, segment, number, advance, with_payload=False)
    )
    with about_source(run.blend.sources[segments[0].source].name):
        return SampleIndex(folder / f"{segments[0].source}.sqlite", samples)


def _samples(
    run: Run, segment: Segment, number: int, advance: Advance, with_payload: bool = True
) -> Iterator[_Sample]:
    """Without a key of its own, a sample is named for its ledger and its row there."""
    before = 0
    for stretch in all_stretches(run, [segment], advance):
        splits = stretch.splits.tolist()
        payloads = stretch.items("media") if with_payload else repeat((0, b""))
        for (row, contents), (_, payload) in zip(stretch.items("contents"), payloads, strict=False):
            key, parts = _read_contents(contents)
            name = f"{number:05}_{before + row:08}" if key is None else tars.safe_key(key)
            yield SPLITS[splits[row]], name, parts, payload
        before += len(splits)


def _shard_name(split: str, number: int) -> str:
    return f"{SPLIT_PARTS[split]}-{number:05}.tar"
