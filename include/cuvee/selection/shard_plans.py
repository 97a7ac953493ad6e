"""Segments: the runs of selected rows that each become one ledger and a shard for each split."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from cuvee.core import arrow
from cuvee.core.errors import about_source
from cuvee.core.hashing import digest
from cuvee.core.jobs import Advance, Job
from cuvee.parts import ledger
from cuvee.parts.metadata import part_identity
from cuvee.selection.matches import Matches
from cuvee.sources.cuts import Part
from cuvee.spec.manifest import Ledger, Shard
from cuvee.spec.recipe import Recipe
from cuvee.spec.requests import Ticket
from cuvee.store import keys
from cuvee.store.runs import Run, open_run

# Bounds the memory that a shard's index takes, however short its documents.
_MOST_ROWS = 2**24


class Piece(Struct):
    """The rows `[start, stop)` of a part."""

    part: Part
    start: int
    stop: int
    lines_before: int | None
    """The file's lines before this part, or None where parts are not read in order."""
    matches: str = ""
    """The digest of the part's duplicates, if it has any, which names a note of the run."""
    tokens: int = 0


class Segment(Struct, frozen=True):
    key: str
    source: int
    pieces: list[Piece]
    size: int

    @property
    def has_matches(self) -> bool:
        return any(piece.matches for piece in self.pieces)


class SegmentReceipt(Struct, frozen=True):
    ledger: Ledger
    shards: list[Shard]
    witnesses: list[str]
    sound_at: str = ""
    """A digest of the above and the files' stamps, from when they last passed validation."""
    distrusted: list[str] = []
    """The versions of fastokens that had no part in it."""

    @property
    def paths(self) -> list[str]:
        pairs = [f"{shard.prefix}.{kind}" for shard in self.shards for kind in ("bin", "idx")]
        return [*pairs, self.ledger.path]


def segment_jobs(ticket: Ticket, work: Callable[[Run, Segment, Advance], object]) -> list[Job]:
    """A job for each segment of a batch."""
    run = open_run(ticket)

    def do(segment: Segment, advance: Advance) -> None:
        with about_source(run.blend.sources[segment.source].name):
            work(run, segment, advance)

    return [
        Job(partial(do, one), one.size, subject=run.subject(one.source, one.pieces[0].part.file))
        for one in run.load(f"segments-{ticket.batch}", list[Segment])
    ]


def shard_prefix(segment: str, split: str) -> str:
    return f"{keys.SHARDS}/{digest(segment, split)}"


def receipt_key(segment: str) -> str:
    return f"{keys.LEDGERS}/{segment}.json"


def lengths_of(rows: pa.Table, recipe: Recipe) -> NDArray[np.int64]:
    """Each kept row's tokens, or its bytes if it has none."""
    if recipe.is_tokenized:
        return arrow.numbers(rows, "tokens").astype(np.int64)
    sizes = arrow.numbers(rows, "media_size" if recipe.samples else "jsonl_size")
    return np.where(ledger.kept(rows), sizes, 0)


class Segmenter:
    """Cuts at fixed sizes from the start, so that a larger budget keeps the earlier shards."""

    def __init__(self, run: Run, source: int, shard_size: int | None) -> None:
        self._run, self._source = run, source
        self._token_size = run.token_dtype.itemsize
        self._limit, self._least_cost = shard_size or 2**62, (shard_size or 0) // _MOST_ROWS
        self._pieces: list[list[Piece]] = [[]]
        self._sizes = [0]
        self._matches: dict[Part, str] = {}

    def note_matches(self, part: Part, matches: Matches) -> None:
        if matches.rows:
            self._matches[part] = digest(matches)
            self._run.save(f"matches/{self._matches[part]}", matches)

    def add(self, piece: Piece, rows: pa.Table) -> None:
        tokens, recipe = arrow.numbers(rows, "tokens"), self._run.recipe(self._source)
        sizes = lengths_of(rows, recipe) * (self._token_size if recipe.is_tokenized else 1)
        costs = np.maximum(sizes, self._least_cost)
        ends, done = np.concatenate([[0], np.cumsum(costs)]), 0
        while done < len(tokens):
            if self._sizes[-1] >= self._limit:
                self._pieces.append([])
                self._sizes.append(0)
            room = self._limit - self._sizes[-1]
            stop = min(int(np.searchsorted(ends, ends[done] + room)), len(tokens))
            start = piece.start + done
            count = int(tokens[done:stop].sum())
            self._extend(
                Piece(piece.part, start, piece.start + stop, piece.lines_before, "", count)
            )
            self._sizes[-1] += int(ends[stop] - ends[done])
            done = stop

    def finish(self) -> list[Segment]:
        # A sliver of a shard could be too small for Megatron to split.
        if len(self._sizes) > 1 and self._sizes[-1] < self._limit / 4:
            size = self._sizes.pop()
            self._sizes[-1] += size
            for piece in self._pieces.pop():
                self._extend(piece)
        for piece in chain.from_iterable(self._pieces):
            piece.matches = self._matches.get(piece.part, "")
        return [
            Segment(self._key(pieces), self._source, pieces, size)
            for pieces, size in zip(self._pieces, self._sizes, strict=True)
        ]

    def _extend(self, piece: Piece) -> None:
        pieces = self._pieces[-1]
        if pieces and pieces[-1].part == piece.part and pieces[-1].stop == piece.start:
            pieces[-1].stop = piece.stop
            pieces[-1].tokens += piece.tokens
        else:
            pieces.append(piece)

    def _key(self, pieces: list[Piece]) -> str:
        recipe, holdout = self._run.recipe(self._source), self._run.blend.holdout
        rows = [(part_identity(p.part, recipe), p.part.file.name, p.start, p.stop) for p in pieces]
        matches = [(index, piece.matches) for index, piece in enumerate(pieces) if piece.matches]
        return digest(rows, float(holdout.valid), float(holdout.test), *matches)
