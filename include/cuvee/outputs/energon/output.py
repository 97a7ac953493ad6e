"""The `energon` output: a dataset for each source, and a metadataset that blends them."""

from collections.abc import Iterator

from cuvee.core.jobs import ProgressCallback
from cuvee.outputs.base import Output
from cuvee.outputs.energon import datasets, metadataset
from cuvee.outputs.energon.checks import empty_splits, is_indexed
from cuvee.outputs.export import Export, ExportMetadata
from cuvee.outputs.jsonl.output import line_count_problems
from cuvee.outputs.presentation import Reader, Usage, cuvee_train_usage
from cuvee.outputs.published import Release
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend
from cuvee.spec.findings import Check
from cuvee.spec.manifest import Manifest, OutputFile, TokenizerEntry
from cuvee.spec.outputs import EnergonOutput
from cuvee.store import Store
from cuvee.store.runs import Run

_WRITERS_BY_KIND = {
    "lines": datasets.write_lines,
    "tars": datasets.write_tars,
    "index": datasets.write_index,
    "metadataset": metadataset.write_metadataset,
    "join": metadataset.write_join,
}


class EnergonDatasets(Output[EnergonOutput]):
    """Samples of media or text, as Megatron Energon loads them without `energon prepare`."""

    settings_model = EnergonOutput

    def plan(
        self, blend: Blend, shard_plans: list[ShardPlan], splits: list[list[str]]
    ) -> Iterator[Export]:
        yield from datasets.plan_datasets(blend, shard_plans)
        yield from metadataset.plan_metadataset(blend, shard_plans, splits)

    def write(self, run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
        return _WRITERS_BY_KIND[export.kind](run, export, advance)

    def check_bytes(self, file: OutputFile, chunks: Iterator[bytes]) -> Iterator[str]:
        return line_count_problems(file, chunks)

    def check_file(
        self, store: Store, file: OutputFile, tokenizer: TokenizerEntry | None
    ) -> Iterator[str]:
        if file.documents and not is_indexed(store, file):
            yield "its .idx file does not point at its samples"

    def quality_checks(self, manifest: Manifest) -> list[Check]:
        findings = list(empty_splits(manifest))
        return [Check(name="splits", severity="error", passed=not findings, findings=findings)]

    def usages(self, release: Release) -> Iterator[Usage]:
        if path := release.manifest.metadataset_path:
            store = release.store
            yield Usage("Energon's metadataset", store.uri(path), reader=Reader.ENERGON)
            yield cuvee_train_usage("energon_loader", release.reference, store.root, "batch_size=8")
