"""The JSONL output: a folder as NeMo reads it, in input or curriculum order."""

from collections.abc import Iterator
from contextlib import closing

from cuvee.core import arrow
from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback
from cuvee.outputs.export import Export, ExportMetadata, OutputFiles, all_row_groups, size_of
from cuvee.outputs.jsonl.curriculum import ExternalSorter, in_turns
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend
from cuvee.spec.manifest import SPLIT_STEMS, SPLITS
from cuvee.store.base import Bytes
from cuvee.store.runs import Run


def plan(blend: Blend, shard_plans: list[ShardPlan]) -> Iterator[Export]:
    if jsonl := blend.outputs.jsonl:
        folder = digest("jsonl", blend.order, jsonl.chunk_size, [one.key for one in shard_plans])
        yield Export("jsonl", folder, shard_plans, size_of(shard_plans))


def write(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    def add(split: int, line: Bytes) -> None:
        file = files.get(f"{SPLIT_STEMS[SPLITS[split]]}.jsonl", SPLITS[split])
        file.write(line)
        file.documents += 1
        if file.documents % 10_000 == 0:
            advance(0)

    with OutputFiles(run, export, "jsonl") as files:
        sorters = [
            [files.enter_context(closing(ExternalSorter())) for _ in range(2)] for _ in SPLITS
        ]
        for group in all_row_groups(run, export.shard_plans, advance):
            splits = group.splits.tolist()
            if run.blend.order == "input":
                for row, line in group.items("jsonl"):
                    add(splits[row], line)
                continue
            thinks, difficulty = (
                arrow.numbers(group.rows, name).tolist() for name in ("thinks", "difficulty")
            )
            for row, line in group.items("jsonl"):
                sorters[splits[row]][thinks[row]].add(difficulty[row], bytes(line))
        chunk_size = run.blend.outputs.jsonl.chunk_size if run.blend.outputs.jsonl else 1
        for split, (off, on) in enumerate(sorters):
            for line in in_turns(on.sorted(), off.sorted(), chunk_size):
                add(split, line)
    return ExportMetadata(files.records())
