"""Shard plans: the runs of selected rows that each become one ledger and a shard for each split."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from cuvee.core import arrow
from cuvee.core.errors import source_context
from cuvee.core.hashing import digest
from cuvee.core.jobs import Job, ProgressCallback
from cuvee.parts import ledger
from cuvee.selection.boundaries import BoundaryFinder, Point
from cuvee.selection.identity import shard_plan_identity
from cuvee.selection.matches import Duplicates
from cuvee.sources.cuts import Part
from cuvee.spec.manifest import Ledger, Shard
from cuvee.spec.recipe import Recipe
from cuvee.spec.requests import TaskRef
from cuvee.store import keys
from cuvee.store.runs import Run, open_run

# Bounds the memory that a shard's index takes, however short its documents.
_MOST_ROWS = 2**24


class PartSlice(Struct):
    """The rows `[start, stop)` of a part."""

    part: Part
    start: int
    stop: int
    lines_before: int | None
    """The file's lines before this part, or None where parts are not read in order."""
    matches: str = ""
    """The digest of duplicates that include its own, under which the run's state has them."""
    tokens: int = 0


class ShardPlan(Struct, frozen=True):
    """Neighbouring rows of one source. `key` names all that decides the bytes made from them."""

    key: str
    source: int
    slices: list[PartSlice]
    size: int

    @property
    def has_matches(self) -> bool:
        """Whether any of its rows is a duplicate."""
        return any(part_slice.matches for part_slice in self.slices)


class ShardMetadata(Struct, frozen=True):
    """What `assemble` wrote for a shard plan. It is saved last, and so vouches for the files."""

    ledger: Ledger
    shards: list[Shard]
    write_checksums: list[str] = field(name="witnesses")
    validated_fingerprint: str = field(default="", name="sound_at")
    """A digest of the above and the files' stamps, from when they last passed validation."""
    distrusted: list[str] = []
    """The versions of fastokens that had no part in it."""

    @property
    def paths(self) -> list[str]:
        """The keys of the files that it describes."""
        pairs = [f"{shard.prefix}.{kind}" for shard in self.shards for kind in ("bin", "idx")]
        return [*pairs, self.ledger.path]


def shard_jobs(
    task_ref: TaskRef, work: Callable[[Run, ShardPlan, ProgressCallback], object]
) -> list[Job]:
    """A job for each shard plan of a batch."""
    run = open_run(task_ref)

    def do(shard_plan: ShardPlan, advance: ProgressCallback) -> None:
        with source_context(run.blend.sources[shard_plan.source].name):
            work(run, shard_plan, advance)

    return [
        Job(partial(do, one), one.size, subject=run.subject(one.source, one.slices[0].part.file))
        for one in run.load(f"shards-{task_ref.batch}", list[ShardPlan])
    ]


def shard_prefix(shard_plan: str, split: str) -> str:
    """Where a shard lies, without `.bin` or `.idx`."""
    return f"{keys.SHARDS}/{digest(shard_plan, split)}"


def ledger_key(shard_plan: str) -> str:
    """Where a shard plan's ledger lies."""
    return f"{keys.LEDGERS}/{shard_plan}.parquet"


def metadata_key(shard_plan: str) -> str:
    """Where a shard plan's `ShardMetadata` lies."""
    return f"{keys.LEDGERS}/{shard_plan}.json"


def lengths_of(rows: pa.Table, recipe: Recipe) -> NDArray[np.int64]:
    """Each kept row's tokens, or its bytes if it has none."""
    if recipe.is_tokenized:
        return arrow.numbers(rows, "tokens").astype(np.int64)
    sizes = arrow.numbers(rows, "media_size" if recipe.samples else "jsonl_size")
    return np.where(ledger.kept(rows), sizes, 0)


class ShardPlanner:
    """Cuts at fixed sizes from the start, so that a larger budget keeps the earlier shards."""

    def __init__(self, run: Run, source: int, shard_size: int | None) -> None:
        self._run, self._source = run, source
        self._token_size = run.token_dtype.itemsize
        self._limit, self._least_cost = shard_size or 2**62, (shard_size or 0) // _MOST_ROWS
        self._slices: list[list[PartSlice]] = [[]]
        self._sizes = [0]
        self._matches: dict[Part, str] = {}

    def add_duplicates(self, part: Part, matches: Duplicates) -> None:
        """Leave a part's duplicates in the run's state, for `assemble`."""
        if matches.rows:
            self._matches[part] = self._save(matches)

    def add(self, part_slice: PartSlice, rows: pa.Table) -> None:
        """Append the next rows, beginning a new shard wherever one is full."""
        tokens = arrow.numbers(rows, "tokens")
        ends, done = np.concatenate([[0], np.cumsum(self._costs(rows))]), 0
        while done < len(tokens):
            if self._sizes[-1] >= self._limit:
                self._slices.append([])
                self._sizes.append(0)
            room = self._limit - self._sizes[-1]
            stop = min(int(np.searchsorted(ends, ends[done] + room)), len(tokens))
            first, count = part_slice.start, int(tokens[done:stop].sum())
            taken = replace(part_slice, start=first + done, stop=first + stop, tokens=count)
            _extend(self._slices[-1], taken)
            self._sizes[-1] += int(ends[stop] - ends[done])
            done = stop

    def finish(self) -> list[ShardPlan]:
        """The source's shard plans, in order."""
        # A sliver of a shard could be too small for Megatron to split.
        if len(self._sizes) > 1 and self._sizes[-1] < self._limit / 4:
            size = self._sizes.pop()
            self._sizes[-1] += size
            for part_slice in self._slices.pop():
                _extend(self._slices[-1], part_slice)
        for part_slice in chain.from_iterable(self._slices):
            part_slice.matches = self._matches.get(part_slice.part, "")
        return [
            ShardPlan(self._key(slices), self._source, slices, size)
            for slices, size in zip(self._slices, self._sizes, strict=True)
        ]

    def _costs(self, rows: pa.Table) -> NDArray[np.int64]:
        """What each row adds to the size of a shard."""
        recipe = self._run.recipe(self._source)
        sizes = lengths_of(rows, recipe)
        if recipe.is_tokenized:
            sizes = sizes * self._token_size
        return np.maximum(sizes, self._least_cost)

    def _save(self, matches: Duplicates) -> str:
        name = digest(matches)
        self._run.save(f"matches/{name}", matches)
        return name

    def _key(self, slices: list[PartSlice]) -> str:
        return shard_plan_identity(
            slices=[(one.part, one.start, one.stop) for one in slices],
            duplicates=[one.matches for one in slices],
            recipe=self._run.recipe(self._source),
            holdout=self._run.blend.holdout,
        )


class ContentShardPlanner(ShardPlanner):
    """Cuts where the content says, so that a change to a source leaves its other shards alone."""

    def __init__(self, run: Run, source: int, shard_size: int) -> None:
        super().__init__(run, source, shard_size)
        self._finder = BoundaryFinder(shard_size)
        self._parts: list[PartSlice] = []

    def add(self, part_slice: PartSlice, rows: pa.Table) -> None:
        """Append the next rows."""
        super().add(part_slice, rows)
        tokens = arrow.numbers(rows, "tokens")
        # The low half, because the high one picks the split.
        hashes = ledger.hash_words(rows)[:, 1].astype(np.uint64)
        self._finder.add(part_slice.part.file.name, hashes, self._costs(rows), tokens)
        _extend(self._parts, replace(part_slice, tokens=int(tokens.sum())))

    def finish(self) -> list[ShardPlan]:
        """The source's shard plans, in order. One that fits a fixed shard keeps that shard."""
        fixed = super().finish()
        if len(fixed) == 1:
            return fixed
        shard_plans = []
        parts, start = deque(self._parts), Point()
        for end in self._finder.shard_ends():
            slices = _take(parts, end.rows - start.rows, end.tokens - start.tokens)
            for part_slice in slices:
                part_slice.matches = self._matches.get(part_slice.part, "")
            # Only these can share a part with another shard.
            self._narrow_matches(slices[0])
            if len(slices) > 1:
                self._narrow_matches(slices[-1])
            size = end.size - start.size
            shard_plans.append(ShardPlan(self._key(slices), self._source, slices, size))
            start = end
        return shard_plans

    def _narrow_matches(self, part_slice: PartSlice) -> None:
        """Keep a duplicate elsewhere in the part from entering this shard's name."""
        if not part_slice.matches:
            return
        of_part = self._run.load(f"matches/{part_slice.matches}", Duplicates)
        own = of_part.between(part_slice.start, part_slice.stop)
        if not own.rows:
            part_slice.matches = ""
        elif len(own.rows) < len(of_part.rows):
            part_slice.matches = self._save(own)


def _extend(slices: list[PartSlice], part_slice: PartSlice) -> None:
    """Append a slice, or lengthen the last one if this continues it."""
    if slices and slices[-1].part == part_slice.part and slices[-1].stop == part_slice.start:
        slices[-1].stop = part_slice.stop
        slices[-1].tokens += part_slice.tokens
    else:
        slices.append(part_slice)


def _take(slices: deque[PartSlice], rows: int, tokens: int) -> list[PartSlice]:
    """Remove and return the first `rows` rows of some slices, which are known to hold `tokens`."""
    taken = []
    while rows:
        first = slices.popleft()
        if first.stop - first.start > rows:
            middle = first.start + rows
            slices.appendleft(replace(first, start=middle, tokens=first.tokens - tokens))
            first = replace(first, stop=middle, tokens=tokens)
        taken.append(first)
        rows -= first.stop - first.start
        tokens -= first.tokens
    return taken
