"""download: copy a batch's Hub bytes into the store, and restage what cannot be cut."""

from functools import partial

from cuvee.core.errors import source_context
from cuvee.core.jobs import Job, ProgressCallback
from cuvee.parts.build import retry_on_corruption
from cuvee.sources import reading
from cuvee.sources.locations.hub import download as hub_download
from cuvee.sources.readers.options import read_options
from cuvee.spec.requests import TaskRef
from cuvee.stages.plan import Download
from cuvee.store.runs import open_run


def download(task_ref: TaskRef) -> list[Job]:
    run = open_run(task_ref)
    return [
        Job(
            partial(_fetch, task_ref, fetch),
            fetch_size(fetch),
            subject=run.subject(task_ref.source, fetch.file),
        )
        for fetch in run.load(f"download-{task_ref.source}-{task_ref.batch}", list[Download])
    ]


def fetch_size(fetch: Download) -> int:
    return fetch.file.size if _wants_whole(fetch) else sum(part.size for part in fetch.parts)


def _wants_whole(fetch: Download) -> bool:
    """For most of a file, one checked stream beats a thousand ranges."""
    wanted = sum(part.size for part in fetch.parts)
    sampled = fetch.parts[0].seed is not None
    return not sampled or reading.costs_whole(fetch.file) or 2 * wanted > fetch.file.size


def _fetch(task_ref: TaskRef, fetch: Download, advance: ProgressCallback) -> None:
    run = open_run(task_ref)
    options, on_hub = read_options(run.recipe(task_ref.source)), hub_download.on_hub(fetch.file)

    def fetch_all() -> None:
        if on_hub and _wants_whole(fetch):
            hub_download.download(run.store, fetch.file, advance)
        reading.make_splittable(run.store, fetch.file, options, fetch.parts[0].seed is not None)
        for part in fetch.parts if on_hub and not _wants_whole(fetch) else ():
            reading.fetch_ranges(run.store, part, options)
            advance(part.size)

    with source_context(run.blend.sources[task_ref.source].name, fetch.file.name):
        retry_on_corruption(fetch_all)
