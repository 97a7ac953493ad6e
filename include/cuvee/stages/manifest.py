"""Describes what a run wrote, and gives it its release id."""

from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from cuvee import __version__
from cuvee.core.hashing import digest
from cuvee.core.threads import read_ahead
from cuvee.outputs.export import ExportMetadata
from cuvee.outputs.published import RunInfo
from cuvee.releases.pointer import now
from cuvee.selection.shard_plans import ShardMetadata, metadata_key
from cuvee.spec.findings import Rejected
from cuvee.spec.manifest import FORMAT, SETTINGS, Manifest, OutputFile, OutputRows, SourceEntry
from cuvee.stages.select import Selected, Selection
from cuvee.store import keys
from cuvee.store.runs import Run

_LIBRARIES = ("transformers", "tokenizers", "fastokens", "pyarrow", "great-expectations")


def describe(run: Run, selection: Selection) -> Manifest:
    blend = run.blend
    # Defaults are left out, so that adding a key to the blend format changes no existing id.
    settings: dict[str, Any] = blend.model_dump(
        mode="json", include=SETTINGS, exclude_defaults=True
    )
    sources = [_entry(run, index, chosen) for index, chosen in enumerate(selection.sources)]
    identities = [
        (
            entry.name,
            entry.weight,
            entry.max_samples,
            entry.listing,
            entry.recipe.identity,
            chosen.shard_plans,
            *filter(None, [entry.blending]),
        )
        for entry, chosen in zip(sources, selection.sources, strict=True)
    ]
    folders = dict.fromkeys(keys.unit(metadata) for metadata, _ in selection.exports)
    release = digest(FORMAT, blend.name, settings, identities, *folders)[:12]
    tokenizer = run.resolved.tokenizer
    return Manifest(
        FORMAT, blend.name, release, settings, tokenizer, sources, *_outputs(run, selection)
    )


def run_info(run: Run, selection: Selection) -> RunInfo:
    resolved = run.resolved
    return RunInfo(
        built_at=now(),
        built_by=resolved.requested_by,
        experiment=resolved.experiment,
        engine=selection.engine,
        versions={"cuvee": __version__} | {name: version(name) for name in _LIBRARIES},
        label=resolved.label,
        licenses=resolved.licenses,
    )


def rejected_rows(run: Run, selection: Selection) -> dict[str, list[Rejected]]:
    pairs = zip(run.blend.sources, selection.sources, strict=True)
    return {source.name: chosen.rejected for source, chosen in pairs}


def _outputs(run: Run, selection: Selection) -> tuple[list[OutputFile], list[OutputRows]]:
    names = [source.name for source in run.blend.sources]
    metadata_files = read_ahead(
        lambda made: run.store.load(made[0], ExportMetadata), selection.exports
    )
    files, totals = [], dict[tuple[str, int, str], OutputRows]()
    counted_folders: dict[str, str] = {}
    for (metadata_at, source), metadata in zip(selection.exports, metadata_files, strict=True):
        files += [
            replace(f, source="" if source is None else names[source]) for f in metadata.files
        ]
        for source, rows in metadata.rows:
            # Each format of an output has a folder, and all hold the same rows.
            folder = keys.unit(metadata_at)
            if counted_folders.setdefault(rows.output, folder) != folder:
                continue
            key = (rows.output, source, rows.split)
            totals[key] = (
                totals[key] + rows if key in totals else replace(rows, source=names[source])
            )
    return files, [totals[key] for key in sorted(totals)]


def _entry(run: Run, index: int, chosen: Selected) -> SourceEntry:
    source, pin = run.blend.sources[index], run.resolved.lock.sources[index]
    metadata_files = list(
        read_ahead(lambda key: run.store.load(metadata_key(key), ShardMetadata), chosen.shard_plans)
    )
    weight = float(source.weight)
    return SourceEntry(
        name=source.name,
        weight=int(weight) if weight.is_integer() and weight < 2**53 else weight,
        tokens=chosen.tokens,
        documents=chosen.documents,
        budget=run.blend.budgets[index],
        max_samples=source.max_samples,
        rows=chosen.rows,
        location=source.location,
        revision=pin.commit,
        listing=pin.listing,
        recipe=run.recipe(index),
        shards=[shard for metadata in metadata_files for shard in metadata.shards],
        ledgers=[metadata.ledger for metadata in metadata_files],
        blending=source.blending,
    )
