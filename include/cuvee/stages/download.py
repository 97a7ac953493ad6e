"""download: copy a batch's Hub bytes into the store, and restage what cannot be cut."""

from collections import defaultdict
from functools import partial

from msgspec import Struct

from cuvee.core.errors import source_context
from cuvee.core.jobs import Job, ProgressCallback
from cuvee.sources import reading
from cuvee.sources.cuts import Part
from cuvee.sources.locations.hub import download as hub_download
from cuvee.sources.locations.hub.download import downloaded, on_hub
from cuvee.sources.names import needs_rewriting
from cuvee.sources.readers.options import read_options
from cuvee.sources.reading import is_splittable
from cuvee.spec.listing import SourceFile
from cuvee.spec.requests import TaskRef
from cuvee.store.runs import Run, open_run
from cuvee.store.sealed import retry_on_corruption


class Download(Struct, frozen=True):
    file: SourceFile
    parts: list[Part]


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


def fetches_for(parts: list[Part]) -> list[Download]:
    by_file: defaultdict[SourceFile, list[Part]] = defaultdict(list)
    for part in parts:
        by_file[part.file].append(part)
    return [Download(file, needed) for file, needed in by_file.items()]


def has_work(run: Run, source: int, fetch: Download) -> bool:
    """Whether a file must be copied from the Hub, or converted once for all of its parts."""
    if on_hub(fetch.file):
        if not downloaded(run.store, fetch.file):
            return True
    elif len(fetch.parts) == 1 and not needs_rewriting(fetch.file.name):
        # Not worth a request to find out: if it is needed after all, `process` does it.
        return False
    options, sampled = read_options(run.recipe(source)), fetch.parts[0].seed is not None
    return not is_splittable(run.store, fetch.file, options, sampled)


def bytes_to_fetch(run: Run, fetch: Download) -> int:
    is_here = (
        downloaded(run.store, fetch.file) if on_hub(fetch.file) else "://" not in fetch.file.uri
    )
    return 0 if is_here else fetch_size(fetch)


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
