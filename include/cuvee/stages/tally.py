"""tally: sum up the parts' rows in mapped jobs, so that `select` reads only their summaries."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cuvee.core.hashing import digest
from cuvee.core.jobs import Job
from cuvee.core.threads import MANY_THREADS, call_for_each, read_ahead
from cuvee.core.units import MIB
from cuvee.parts.trust import again_if_caught, distrusted_versions
from cuvee.selection import tallies
from cuvee.selection.dedup.cuts import SourceCut, source_cuts, verdicts_under
from cuvee.selection.dedup.matching import current_matching, matching_of
from cuvee.selection.dedup.verdicts import Verdicts
from cuvee.selection.extents import load_extent, ready_extents
from cuvee.selection.tallies import Tally, tallies_of
from cuvee.sources.cuts import Part
from cuvee.spec.requests import TaskRef
from cuvee.stages.plan import MOST_BATCHES, work_size
from cuvee.stages.shortfall import lengthen_short
from cuvee.store import keys
from cuvee.store.runs import Run, open_run

# Without duplicates to mark, `select` sums up this much sooner than a task could start.
_SMALL_SIZE = 256 * MIB
_FEW_PARTS = 256
_PARTS_PER_BATCH = 512
_STATE = "tallying"


class Tallying(Struct, frozen=True):
    """What `cut` settled, for `tally` and `select`."""

    distrusted: list[str]
    cuts: list[SourceCut] | None
    """Under `dedup`, each source's cut in the current matching."""
    parts: list[int]
    """For each source, how many of its parts are given to jobs."""

    @property
    def basis(self) -> str:
        """Names all that a summary depends on, beside its part and the blend."""
        return digest(self.distrusted, self.cuts)

    def verdicts(self, run: Run) -> Verdicts | None:
        """The duplicates of any part, or None if the blend has no `dedup`."""
        if self.cuts is None:
            return None
        return verdicts_under(current_matching(run), self.cuts)


def cut(task_ref: TaskRef) -> list[TaskRef]:
    """Settle the sources' cuts under `dedup`, and return a reference for each batch of `tally`."""
    run = open_run(task_ref)
    tallying = again_if_caught(run, partial(_settle, run))
    sources = range(len(run.blend.sources))
    extents = list(read_ahead(partial(load_extent, run), sources, MANY_THREADS))
    parts = [extent.parts for extent in extents]
    if verdicts := tallying.verdicts(run):
        parts = [parts[source][: verdicts.parts_taken(source)] for source in sources]
    elif _is_small([part for of_source in parts for part in of_source]):
        parts = [[] for _ in sources]

    jobs = [job for source in sources for job in tallies_of(source, parts[source])]
    count = min(-(-sum(map(len, parts)) // _PARTS_PER_BATCH), MOST_BATCHES)
    call_for_each(lambda batch: run.save(f"tally-{batch}", jobs[batch::count]), range(count))
    run.save(_STATE, replace(tallying, parts=[len(of_source) for of_source in parts]))
    return [run.task_ref_for(batch=batch) for batch in range(count)]


def tally(task_ref: TaskRef) -> list[Job]:
    """A job for each run of parts in one batch."""
    run = open_run(task_ref)
    tallying = run.load(_STATE, Tallying)
    verdicts = tallying.verdicts(run)
    return [
        Job(
            partial(tallies.count, run, tallying.basis, job, verdicts),
            sum(part.size for part in job.parts),
            subject=run.subject(job.source, job.parts[0].file),
        )
        for job in run.load(f"tally-{task_ref.batch}", list[Tally])
    ]


def current_tallying(run: Run) -> Tallying:
    """What `cut` left. If it has not run, or an audit has failed since, it is settled anew."""
    saved = run.store.load_if_sound(keys.run_state(run.id, _STATE), Tallying)
    if saved and saved.distrusted == distrusted_versions(run):
        return saved
    return _settle(run)


def _settle(run: Run) -> Tallying:
    """Find the cuts under `dedup`, doing in this process whatever the rounds left undone."""
    distrusted, cuts = distrusted_versions(run), None
    if run.blend.dedup:
        extents = ready_extents(run)
        while lengthen_short(run, extents):
            extents = ready_extents(run)
        cuts = source_cuts(matching_of(run, extents), extents)
    return Tallying(distrusted, cuts, parts=[0] * len(run.blend.sources))


def _is_small(parts: list[Part]) -> bool:
    return len(parts) <= _FEW_PARTS and sum(map(work_size, parts)) <= _SMALL_SIZE
