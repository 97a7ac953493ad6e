"""The JSONL output: a folder as NeMo reads it, in input or curriculum order."""

from collections.abc import Iterator
from contextlib import closing

from cuvee.core import arrow
from cuvee.core.hashing import digest
from cuvee.core.jobs import Advance
from cuvee.outputs.export import Export, ExportReceipt, OutputFiles, all_stretches, size_of
from cuvee.outputs.jsonl.curriculum import Pile, in_turns
from cuvee.selection.shard_plans import Segment
from cuvee.spec.blend import Blend
from cuvee.spec.manifest import SPLIT_STEMS, SPLITS
from cuvee.store.base import Bytes
from cuvee.store.runs import Run


def plan(blend: Blend, segments: list[Segment]) -> Iterator[Export]:
    if jsonl := blend.outputs.jsonl:
        folder = digest("jsonl", blend.order, jsonl.chunk_size, [one.key for one in segments])
        yield Export("jsonl", folder, segments, size_of(segments))


def write(run: Run, export: Export, advance: Advance) -> ExportReceipt:
    def add(split: int, line: Bytes) -> None:
        file = files.get(f"{SPLIT_STEMS[SPLITS[split]]}.jsonl", SPLITS[split])
        file.write(line)
        file.documents += 1
        if file.documents % 10_000 == 0:
            advance(0)

    with OutputFiles(run, export, "jsonl") as files:
        piles = [[files.enter_context(closing(Pile())) for _ in range(2)] for _ in SPLITS]
        for stretch in all_stretches(run, export.segments, advance):
            splits = stretch.splits.tolist()
            if run.blend.order == "input":
                for row, line in stretch.items("jsonl"):
                    add(splits[row], line)
                continue
            thinks, difficulty = (
                arrow.numbers(stretch.rows, name).tolist() for name in ("thinks", "difficulty")
            )
            for row, line in stretch.items("jsonl"):
                piles[splits[row]][thinks[row]].add(difficulty[row], bytes(line))
        chunk_size = run.blend.outputs.jsonl.chunk_size if run.blend.outputs.jsonl else 1
        for split, (off, on) in enumerate(piles):
            for line in in_turns(on.sorted(), off.sorted(), chunk_size):
                add(split, line)
    return ExportReceipt(files.records())
