"""The metadataset that blends a release's Energon datasets, and the indexes of its joins."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cuvee.core.errors import QualityError
from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback
from cuvee.outputs.energon import meta_files as files
from cuvee.outputs.energon.datasets import dataset_folder, plans_of_source, sample_index
from cuvee.outputs.energon.meta_files import SPLIT_PARTS
from cuvee.outputs.export import Export, ExportMetadata, OutputFiles, size_of
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend, Source
from cuvee.spec.manifest import OutputRows
from cuvee.store.runs import Run


def plan(blend: Blend, shard_plans: list[ShardPlan], splits: list[list[str]]) -> Iterator[Export]:
    """`splits` are those in which each source has a sample. Energon refuses an empty one."""
    if not blend.outputs.energon:
        return
    folders = [dataset_folder(blend, shard_plans, source) for source in range(len(blend.sources))]
    joins, texts, entries = _joins(blend), {}, dict[str, list[dict[str, Any]]]()
    for source, spec in enumerate(blend.sources):
        for split in () if spec.join else splits[source]:
            part, path = SPLIT_PARTS[split], f"../{folders[source]}"
            if source in joins:
                other, nonmatch = joins[source]
                joined = files.join_entry(path, f"../{folders[other]}", nonmatch)
                path = _join_name(source, part)
                texts[path] = files.metadataset({part: joined})
            elif spec.sample_type is None:
                path += f"/{part}.jsonl"
            entries.setdefault(part, []).append(_entry(blend, spec, split, path))
    blends = {
        part: {"blend_epochized" if "repetitions" in listed[0] else "blend": listed}
        for part, listed in entries.items()
    }
    texts["metadataset.yaml"] = files.metadataset(blends)
    yield Export("metadataset", digest(texts), [], 0, texts=texts)
    for source, (other, _) in joins.items():
        both = plans_of_source(shard_plans, source) + plans_of_source(shard_plans, other)
        yield Export("join", digest(texts), both, size_of(both) // 10, source)


def _entry(blend: Blend, source: Source, split: str, path: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"path": path}
    if split == "train" and any(other.repetitions for other in blend.sources):
        count = source.repetitions or 1.0
        entry["repetitions"] = int(count) if count.is_integer() else count
    else:
        entry["weight"] = float(source.weight)
    if source.subset and split == "train":
        entry["subset"] = {"range": list(source.subset)}
    return entry | {"subflavors": {"source": source.name, **source.subflavors}}


def _joins(blend: Blend) -> dict[int, tuple[int, str]]:
    """For each source that is joined to, the source of its texts, and what a missing one means."""
    names = [source.name for source in blend.sources]
    joins = ((number, source.join) for number, source in enumerate(blend.sources))
    return {names.index(join.to): (number, join.nonmatch) for number, join in joins if join}


def _join_name(source: int, part: str) -> str:
    return f"join-{source}-{part}.yaml"


def write(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    with OutputFiles(run, export, "energon") as written:
        for name, text in export.texts.items():
            written.get(name).write(text.encode())
    return ExportMetadata(written.records())


def write_join(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    source, rows = export.number, []
    other, nonmatch = _joins(run.blend)[source]
    names = [run.blend.sources[one].name for one in (source, other)]
    folders = (dataset_folder(run.blend, export.shard_plans, one) for one in (source, other))
    name = files.join_index_name(next(folders), next(folders), nonmatch)
    with tempfile.TemporaryDirectory() as scratch, OutputFiles(run, export, "energon") as out:
        media, texts = (
            sample_index(run, plans_of_source(export.shard_plans, one), Path(scratch), advance)
            for one in (source, other)
        )
        for split, part in (pair for pair in SPLIT_PARTS.items() if media.shards_of(pair[1])):
            file = out.get(f"{_join_name(source, part)}.cache/{name}", split)
            file.write(files.JOIN_HEADER)
            matched = unmatched = 0
            for key, row in files.join_rows(media, texts, part):
                if not row and nonmatch == "error":
                    message = f"source `{names[1]}` has no text for `{key}` of source `{names[0]}`"
                    raise QualityError(message, "add it, or set the join's `nonmatch` to `skip`")
                file.write(row)
                matched, unmatched = matched + bool(row), unmatched + (not row)
            omitted = {"unmatched": unmatched} if unmatched else {}
            rows.append((source, OutputRows("join", "", split, matched, 0, 0, omitted, 0)))
    return ExportMetadata(out.records(), rows)
