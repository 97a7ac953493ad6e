"""Plans, writes and checks the exports of every output."""

from collections.abc import Callable
from functools import partial

from cuvee.core.jobs import Advance, Job, quietly
from cuvee.outputs.checks import check_file
from cuvee.outputs.energon import datasets as energon
from cuvee.outputs.energon import metadataset
from cuvee.outputs.export import Export, ExportReceipt
from cuvee.outputs.jsonl import writer as jsonl
from cuvee.outputs.masks import writer as masks
from cuvee.outputs.packed import writer as packed
from cuvee.selection.shard_plans import Segment
from cuvee.spec.blend import Blend
from cuvee.spec.requests import Ticket
from cuvee.stages.validated_files import problems_of, write_unless_sound
from cuvee.store.runs import Run, open_run

_WRITERS: dict[str, Callable[[Run, Export, Advance], ExportReceipt]] = {
    "jsonl": jsonl.write,
    "masks": masks.write,
    "parquet": packed.write,
    "npy": packed.write,
    "lines": energon.write_lines,
    "tars": energon.write_tars,
    "index": energon.write_index,
    "metadataset": metadataset.write,
    "join": metadataset.write_join,
}


def plan_exports(blend: Blend, segments: list[Segment], splits: list[list[str]]) -> list[Export]:
    """`splits` are those in which each source has a document."""
    plans = [output.plan(blend, segments) for output in (jsonl, masks, packed, energon)]
    return [one for plan in (*plans, metadataset.plan(blend, segments, splits)) for one in plan]


def export_jobs(ticket: Ticket, work: Callable[[Run, Export, Advance], object]) -> list[Job]:
    run = open_run(ticket)
    return [
        Job(partial(work, run, one), one.size, subject=f"an output's {one.kind}")
        for one in run.load(f"exports-{ticket.batch}", list[Export])
    ]


def write_export(run: Run, export: Export, advance: Advance) -> None:
    check = partial(export_problems, run, export.receipt_key)
    write = partial(_WRITERS[export.kind], run, export, advance)
    write_unless_sound(run, export.receipt_key, ExportReceipt, check, write)


def export_problems(run: Run, receipt_key: str, advance: Advance = quietly) -> list[str]:
    def check(receipt: ExportReceipt) -> list[str]:
        limits = (run.blend.outputs, run.resolved.tokenizer)
        found = (check_file(run.store, file, *limits, advance) for file in receipt.files)
        return [problem for problems in found for problem in problems]

    return problems_of(run.store, receipt_key, ExportReceipt, check)
