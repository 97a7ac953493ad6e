"""A further round of `plan`, `download` and `process`, for sources that fall short of their caps.

`plan` could only estimate what a source yields, and knew nothing of duplicates. A round lengthens
each short extent by what its parts have really given.
"""

from functools import partial
from math import inf

from msgspec.structs import replace

from cuvee.core.jobs import Job
from cuvee.core.threads import side_by_side
from cuvee.parts.lookup import ROWS, PartLayers
from cuvee.parts.metadata import is_capped, parts_of
from cuvee.selection.caps import HOPELESS_ROWS, Need, need_of
from cuvee.selection.dedup.cuts import source_cuts
from cuvee.selection.dedup.matching import matching_of
from cuvee.selection.extents import Extent, count_of, counted_extents, save_extent
from cuvee.spec.requests import TaskRef
from cuvee.stages import download, process
from cuvee.stages.plan import BATCH_SIZE, MOST_BATCHES, Yield, deal, unreadable_start, work_size
from cuvee.stages.source_slots import listing_slots
from cuvee.store.runs import Run, in_batches, open_run

# How much more than its estimated lack a source takes. It doubles with each round.
_FIRST_MARGIN = 1.25
# A yield that is tiny says little, so one round multiplies an extent by at most this.
_MOST_GROWTH = 16
_GROWTH_WITHOUT_YIELD = 4


def plan_round(task_ref: TaskRef) -> list[TaskRef] | None:
    """Return a reference for each batch of the round, or None if no source is short.

    There may be no batch although one was short, if all that it now takes is in the cache.
    """
    run = open_run(task_ref)
    if not any(is_capped(run, source) for source in range(len(run.blend.sources))):
        return None
    extents = counted_extents(run)
    # Some are unready if this is a retry, or if an audit has since caught their tokens.
    if not any(extent.unready for extent in extents) and not lengthen_short(run, extents):
        return None
    return _deal_round(run, extents)


def download_round(task_ref: TaskRef) -> list[Job]:
    """The jobs of `download` for one of a round's batches."""
    return [job for own in _source_batches(task_ref) for job in download.download(own)]


def process_round(task_ref: TaskRef) -> list[Job]:
    """The jobs of `process` for one of a round's batches."""
    return [job for own in _source_batches(task_ref) for job in process.process(own)]


def lengthen_short(run: Run, extents: list[Extent]) -> bool:
    """Add parts to each of these ready extents that needs more, and return whether any grew."""
    short = _short_yields(run, extents)

    def lengthen(source: int) -> bool:
        extent, length = extents[source], len(extents[source].parts)
        _lengthen(run, source, extent, short[source])
        save_extent(run, source, extent)
        return len(extent.parts) > length

    grew = list(side_by_side(lengthen, list(short), partial(listing_slots, run)))
    return any(grew)


def _short_yields(run: Run, extents: list[Extent]) -> dict[int, list[Yield]]:
    """For each source that may have more to give and needs it, what each of its parts gave."""
    cuts = source_cuts(matching_of(run, extents), extents) if run.blend.dedup else None
    short = {}
    for source, extent in enumerate(extents):
        counts = extent.known_counts
        tokens: list[int] | None = [count.training_tokens for count in counts]
        if cuts and is_capped(run, source):
            tokens = cuts[source].short_yields
        if extent.is_whole or tokens is None:
            continue
        yields = [
            Yield(work_size(part), count.rows, given)
            for part, count, given in zip(extent.parts, counts, tokens, strict=True)
        ]
        if yields and _lack(run, source, yields).is_met:
            continue
        # `select` gives up such a sample, and says why.
        if is_capped(run, source) and unreadable_start(run, source, extent) > HOPELESS_ROWS:
            continue
        short[source] = yields
    return short


def _lack(run: Run, source: int, yields: list[Yield]) -> Need:
    given = sum(yields, Yield())
    return need_of(run, source).after(tokens=given.tokens, rows=given.rows)


def _wanted_size(run: Run, source: int, extent: Extent, yields: list[Yield]) -> float:
    """How many more bytes of a source should make up for what it lacks."""
    if not is_capped(run, source):
        return inf
    lack, size = _lack(run, source, yields), sum(given.size for given in yields)
    # The later half, because the further a source is read, the more of it is duplicates.
    recent = sum(yields[len(yields) // 2 :], Yield())
    multiple = min(
        lack.tokens / recent.tokens if recent.tokens else inf,
        lack.rows / recent.rows if recent.rows else inf,
    )
    if multiple == inf:
        return (_GROWTH_WITHOUT_YIELD - 1) * size
    margin = _FIRST_MARGIN * 2.0**extent.rounds
    return min(margin * multiple * recent.size, (_MOST_GROWTH - 1) * size)


def _lengthen(run: Run, source: int, extent: Extent, yields: list[Yield]) -> None:
    """Append at least one part, unless the source has ended."""
    wanted, added = _wanted_size(run, source, extent, yields), 0
    extent.rounds += 1
    # Parts that an earlier build read may well be enough, and a margin must not bring about any
    # tokenizing. So a round that finds some takes only those.
    takes_only_read = None
    for part, metadata in parts_of(run, source, skip=len(extent.parts)):
        if takes_only_read is not False:
            was_read = metadata is not None or PartLayers(run, source, part).has(ROWS)
            if takes_only_read and not was_read:
                return
            takes_only_read = was_read
        extent.add(part, count_of(metadata, run.blend.holdout) if metadata else None)
        added += work_size(part)
        if added >= wanted:
            return
    extent.is_whole = True


def _deal_round(run: Run, extents: list[Extent]) -> list[TaskRef]:
    """Deal the unready parts into batches, which may span sources so that they stay few."""
    sizes = [sum(map(work_size, extent.unready)) for extent in extents]
    short = [source for source, extent in enumerate(extents) if extent.unready]
    rounds = max(extent.rounds for extent in extents)

    def deal_source(source: int) -> list[TaskRef]:
        # Numbered apart from those of `plan` and of earlier rounds, whose tasks may be cleared.
        return deal(run, source, extents[source].unready, first_batch=(rounds + 1) * MOST_BATCHES)

    own_batches: list[TaskRef] = []
    own_sizes: list[int] = []
    for source, dealt in zip(short, side_by_side(deal_source, short), strict=True):
        own_batches += dealt
        own_sizes += [sizes[source] // len(dealt)] * len(dealt)
    count = min(sum(sizes) // BATCH_SIZE + 1, MOST_BATCHES)
    batches: list[TaskRef] = []
    for group in filter(None, in_batches(own_batches, own_sizes, count)):
        number = rounds * MOST_BATCHES + len(batches)
        run.save(f"round-{number}", group)
        has_downloads = any(own.has_downloads for own in group)
        batches.append(replace(run.task_ref_for(batch=number), has_downloads=has_downloads))
    return batches


def _source_batches(task_ref: TaskRef) -> list[TaskRef]:
    return open_run(task_ref).load(f"round-{task_ref.batch}", list[TaskRef])
