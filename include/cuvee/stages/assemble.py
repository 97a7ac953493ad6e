"""assemble: copy the selected tokens into shards. Nothing is tokenized here."""

from functools import partial

from cuvee.core.jobs import Advance, Job
from cuvee.outputs.megatron.writer import write_shards
from cuvee.selection.shard_plans import Segment, SegmentReceipt, receipt_key, segment_jobs
from cuvee.spec.requests import Ticket
from cuvee.stages.exports import export_jobs, write_export
from cuvee.stages.validate import segment_problems
from cuvee.stages.validated_files import write_unless_sound
from cuvee.store.runs import Run


def assemble(ticket: Ticket) -> list[Job]:
    return segment_jobs(ticket, _assemble) + export_jobs(ticket, write_export)


def _assemble(run: Run, segment: Segment, advance: Advance) -> None:
    check = partial(segment_problems, run, segment.key)
    write = partial(write_shards, run, segment, advance)
    write_unless_sound(run, receipt_key(segment.key), SegmentReceipt, check, write)
