"""The download stage: copies remote files into the store, and converts what cannot be cut."""

from collections import defaultdict
from functools import partial
from itertools import compress

from msgspec import Struct

from cuvee.core.errors import source_context
from cuvee.core.jobs import Job, ProgressCallback
from cuvee.core.threads import map_hiding_waits
from cuvee.parts.missing import missing_facts
from cuvee.sources.conversion import costs_whole, is_splittable, make_splittable
from cuvee.sources.copies import has_spare_download, is_downloaded, unpack_download
from cuvee.sources.cuts import Part
from cuvee.sources.locations import location_of
from cuvee.sources.names import needs_conversion
from cuvee.sources.readers.options import read_options
from cuvee.sources.reading import fetch_ranges
from cuvee.spec.listing import SourceFile
from cuvee.spec.requests import TaskRef
from cuvee.store.runs import Run, open_run
from cuvee.store.sealed import retry_on_corruption


class Download(Struct, frozen=True):
    """One file, and those of its parts that this run has to read."""

    file: SourceFile
    parts: list[Part]

    @property
    def is_sampled(self) -> bool:
        """Whether the parts are a sample of the file."""
        return self.parts[0].is_sampled

    @property
    def is_picked(self) -> bool:
        """Whether they are row groups of a file that has few."""
        return self.parts[0].is_picked_group


def download(task_ref: TaskRef) -> list[Job]:
    """A job for each file that the plan stage gave to this batch."""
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
    """Group parts by their file, so that each file is fetched and converted once."""
    by_file: defaultdict[SourceFile, list[Part]] = defaultdict(list)
    for part in parts:
        by_file[part.file].append(part)
    return [Download(file, needed) for file, needed in by_file.items()]


def has_work(run: Run, source: int, fetch: Download) -> bool:
    """Whether a file must be copied into the store, or converted, if any of its parts is read.

    Whether cached facts make that needless takes a pass over their rows, which is left to the job.
    """
    location = location_of(fetch.file)
    if location.is_copied:
        if not is_downloaded(run.store, fetch.file) or has_spare_download(run.store, fetch.file):
            return True
    elif len(fetch.parts) == 1 and not needs_conversion(fetch.file.name):
        # Not worth a request to find out: if it is needed after all, `process` does it.
        return False
    options = read_options(run.recipe(source))
    return not is_splittable(run.store, fetch.file, options, fetch.is_sampled, fetch.is_picked)


def bytes_to_fetch(run: Run, fetch: Download) -> int:
    """How much of a file has still to cross the network, in this stage or when it is read."""
    if location_of(fetch.file).is_local or is_downloaded(run.store, fetch.file):
        return 0
    return fetch_size(fetch)


def fetch_size(fetch: Download) -> int:
    """How much of a file it takes to read the parts."""
    if _wants_whole(fetch):
        return fetch.file.size
    return sum(part.size for part in fetch.parts)


def _wants_whole(fetch: Download) -> bool:
    """Whether to fetch all of a file. For most of one, a checked stream beats a thousand ranges."""
    wanted = sum(part.size for part in fetch.parts)
    return not fetch.is_sampled or costs_whole(fetch.file) or 2 * wanted > fetch.file.size


def _fetch(task_ref: TaskRef, planned: Download, advance: ProgressCallback) -> None:
    run, source = open_run(task_ref), task_ref.source
    fetch = Download(planned.file, _parts_to_read(run, source, planned.parts))
    if not fetch.parts:
        return
    options = read_options(run.recipe(source))
    location = location_of(fetch.file)
    wants_whole = _wants_whole(fetch)

    def fetch_all() -> None:
        is_unpacked = unpack_download(run.store, fetch.file, advance) is not None
        if location.is_copied and wants_whole and not is_unpacked:
            location.open_whole(run.store, fetch.file, advance)
        make_splittable(run.store, fetch.file, options, fetch.is_sampled, fetch.is_picked)
        if location.is_copied and not wants_whole:
            for part in fetch.parts:
                fetch_ranges(run.store, part, options)
                advance(part.size)

    with source_context(run.blend.sources[source].name, fetch.file.name):
        retry_on_corruption(fetch_all)


def _parts_to_read(run: Run, source: int, parts: list[Part]) -> list[Part]:
    """Those that lack a fact. `process` decides on the others without opening their file."""

    def must_be_read(part: Part) -> bool:
        missing = missing_facts(run, source, part)
        return missing is None or bool(missing)

    return list(compress(parts, map_hiding_waits(must_be_read, parts)))
