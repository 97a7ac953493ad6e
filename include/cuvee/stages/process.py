"""process: one pass over a part, from bytes to tokens and a ledger."""

from functools import partial

from cuvee.core.jobs import Advance, Job
from cuvee.parts import metadata, trust
from cuvee.parts.build import build_part, tokenizer_of
from cuvee.sources.cuts import Part
from cuvee.spec.requests import Ticket
from cuvee.store.runs import open_run


def process(ticket: Ticket) -> list[Job]:
    run = open_run(ticket)
    load = partial(tokenizer_of, run)
    batch = run.load(f"process-{ticket.source}-{ticket.batch}", list[Part])
    return [
        Job(partial(_process, ticket, part), part.size, load, run.subject(ticket.source, part.file))
        for part in batch
    ]


def _process(ticket: Ticket, part: Part, advance: Advance) -> None:
    run = open_run(ticket)
    # An earlier attempt, or another build, may have finished it since the plan was made.
    if metadata.load_receipt(run, ticket.source, part, trust.distrusted_versions(run)) is None:
        build_part(run, ticket.source, part, advance)
