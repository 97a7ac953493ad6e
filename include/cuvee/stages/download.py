"""download: copy a batch's Hub bytes into the store, and restage what cannot be cut."""

from functools import partial

from cuvee.core.errors import about_source
from cuvee.core.jobs import Advance, Job
from cuvee.parts.build import healing
from cuvee.sources import reading
from cuvee.sources.locations.hub import download as hub_download
from cuvee.sources.readers.options import read_options
from cuvee.spec.requests import Ticket
from cuvee.stages.plan import Fetch
from cuvee.store.runs import open_run


def download(ticket: Ticket) -> list[Job]:
    run = open_run(ticket)
    return [
        Job(
            partial(_fetch, ticket, fetch),
            fetch_size(fetch),
            subject=run.subject(ticket.source, fetch.file),
        )
        for fetch in run.load(f"download-{ticket.source}-{ticket.batch}", list[Fetch])
    ]


def fetch_size(fetch: Fetch) -> int:
    return fetch.file.size if _wants_whole(fetch) else sum(part.size for part in fetch.parts)


def _wants_whole(fetch: Fetch) -> bool:
    """For most of a file, one checked stream beats a thousand ranges."""
    wanted = sum(part.size for part in fetch.parts)
    sampled = fetch.parts[0].seed is not None
    return not sampled or reading.costs_whole(fetch.file) or 2 * wanted > fetch.file.size


def _fetch(ticket: Ticket, fetch: Fetch, advance: Advance) -> None:
    run = open_run(ticket)
    options, on_hub = read_options(run.recipe(ticket.source)), hub_download.on_hub(fetch.file)

    def fetch_all() -> None:
        if on_hub and _wants_whole(fetch):
            hub_download.download(run.store, fetch.file, advance)
        reading.make_cuttable(run.store, fetch.file, options, fetch.parts[0].seed is not None)
        for part in fetch.parts if on_hub and not _wants_whole(fetch) else ():
            reading.fetch_ranges(run.store, part, options)
            advance(part.size)

    with about_source(run.blend.sources[ticket.source].name, fetch.file.name):
        healing(fetch_all)
