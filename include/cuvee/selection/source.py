"""Walks a source's ledgers in order, up to its cut."""

from dataclasses import dataclass, field
from math import inf

import numpy as np
import pyarrow as pa

from cuvee.core import arrow
from cuvee.parts import ledger
from cuvee.parts.build import add_excerpts
from cuvee.parts.examples import EXAMPLES_PER_REASON, Example
from cuvee.parts.layers import LayerInfo
from cuvee.parts.metadata import is_capped, parts_of, split_info_of
from cuvee.parts.reader import PartReader, readers_of
from cuvee.selection.dedup import Deduplicator
from cuvee.selection.matches import NO_DUPLICATES, without_duplicates
from cuvee.selection.shard_plans import (
    ContentShardPlanner,
    PartSlice,
    ShardPlan,
    ShardPlanner,
    lengths_of,
)
from cuvee.selection.source_stats import SourceStats, duplicate_examples, keep_examples
from cuvee.sources.cuts import Part
from cuvee.spec.manifest import SPLITS
from cuvee.store.runs import Run

# A sample this large with no readable row stands for the whole source.
_HOPELESS_ROWS = 100_000


@dataclass
class PartsUsed:
    """What a run's report says of the parts that its selection drew on."""

    built: dict[str, bool] = field(default_factory=dict)
    """By each part's key, whether this run had to read it."""
    token_layers: dict[str, LayerInfo] = field(default_factory=dict)
    narrow_samples: dict[int, str] = field(default_factory=dict)
    """A warning for each source whose sample draws on few of its files."""

    def add(self, run: Run, reader: PartReader) -> None:
        """Count a part, once however many sources use it."""
        self.built[reader.key] = reader.metadata.built_by == run.id
        self.token_layers.update({one.key: one for one in reader.metadata.layers if one.encoding})

    @property
    def engine(self) -> str:
        """The library that made the tokens: fastokens, if it made any."""
        if any(layer.fastokens for layer in self.token_layers.values()):
            return "fastokens"
        return "transformers" if self.token_layers else "none"

    @property
    def warnings(self) -> list[str]:
        """What the user should know of how the parts were tokenized and sampled."""
        layers = self.token_layers.values()
        reasons = sorted({layer.why_slow for layer in layers if layer.why_slow})
        found = [f"tokenized with transformers, which is slow: {reason}" for reason in reasons]
        refused = sum(layer.fallback_documents for layer in layers)
        if refused:
            found.append(f"fastokens refused {refused:,} documents, so transformers encoded those")
        return [*found, *self.narrow_samples.values()]


def select_source(
    run: Run,
    source: int,
    used: PartsUsed,
    budget: int | None,
    max_rows: int | None,
    shard_size: int | None,
    duplicates: Deduplicator | None = None,
) -> tuple[SourceStats, list[ShardPlan]]:
    """Take a source's rows until it has `budget` training tokens, or `max_rows` have been read."""
    planner = _planner(run, source, shard_size)
    stats, lines = SourceStats(), 0

    def is_full() -> bool:
        return stats.read == max_rows or (budget is not None and stats.tokens >= budget)

    def needed() -> tuple[float, float]:
        return (budget or inf) - stats.tokens, (max_rows or inf) - stats.read

    # If the plan's estimate fell short, these build more parts.
    if duplicates:
        parts = duplicates.parts(source, needed)
    else:
        readers = readers_of(run, source, parts_of(run, source))
        parts = ((reader, NO_DUPLICATES) for reader in readers)
    for reader, matches in parts:
        part = reader.part
        if part.first == 0:
            lines = 0
        # A sample jumps about in its file, so its rows' lines are not known.
        lines_before = lines if part.seed is None or part.blocks == 1 else None
        taken, readable_before = 0, stats.read - stats.rows.unreadable
        for rows in reader.ledger():
            if matches.rows:
                rows = without_duplicates(rows, taken, matches)
            rows = _up_to_cut(run, source, rows, stats, budget, max_rows)
            keep_examples(stats, duplicate_examples(rows, taken, matches), part, lines_before)
            planner.add(PartSlice(part, taken, taken + len(rows), lines_before), rows)
            taken += len(rows)
            if is_full():
                break
        planner.add_duplicates(part, matches.between(0, taken))
        lines += reader.metadata.lines
        examples = _examples(run, source, reader, taken, stats)
        keep_examples(stats, examples, part, lines_before)
        used.add(run, reader)
        unreadable = stats.rows.unreadable
        is_whole = taken == reader.metadata.rows
        stats.files.add(part, is_whole, stats.read - unreadable > readable_before, examples)
        if is_full():
            _warn_if_narrow(run, source, part, len(stats.files.blocks_read), used)
            break
        if is_capped(run, source) and unreadable == stats.read > _HOPELESS_ROWS:
            break
    if duplicates:
        duplicates.cut(stats.read)
    return stats, planner.finish()


def _planner(run: Run, source: int, shard_size: int | None) -> ShardPlanner:
    """A sample is cut at fixed sizes under any lock, so that a larger budget keeps its shards."""
    if shard_size and run.resolved.lock.has_stable_layout and not is_capped(run, source):
        return ContentShardPlanner(run, source, shard_size)
    return ShardPlanner(run, source, shard_size)


def _examples(
    run: Run, source: int, reader: PartReader, taken: int, stats: SourceStats
) -> list[Example]:
    """A part's examples before the cut. The file is read only if one will be shown."""
    metadata = reader.metadata
    for example in metadata.examples:
        will_be_shown = example.row < taken and stats.examples[example.reason] < EXAMPLES_PER_REASON
        if will_be_shown and example.excerpt is None:
            metadata = add_excerpts(run, source, reader.part, metadata)
            break
    return [example for example in metadata.examples if example.row < taken]


def _warn_if_narrow(run: Run, source: int, last: Part, drawn_on: int, used: PartsUsed) -> None:
    spec, files = run.blend.sources[source], len(run.files(source))
    if spec.files_at_once <= drawn_on < files and split_info_of(run, source, last.file).whole:
        used.narrow_samples[source] = (
            f"the sample of source `{spec.name}` draws on {drawn_on:,} of its {files:,} files, "
            "because each must be fetched whole; if they differ in kind, raise `files_at_once`"
        )


def _up_to_cut(
    run: Run,
    source: int,
    rows: pa.Table,
    stats: SourceStats,
    budget: int | None,
    max_rows: int | None,
) -> pa.Table:
    """Count and return the rows up to the first that meets a cap."""
    splits = ledger.splits_of(rows, run.blend.holdout)
    training = np.where(splits == 0, arrow.numbers(rows, "tokens"), 0).cumsum(dtype=np.int64)
    count = len(rows) if max_rows is None else min(len(rows), max_rows - stats.read)
    if budget is not None:
        count = min(count, int(np.searchsorted(training, budget - stats.tokens)) + 1)
    rows, splits = rows.slice(0, count), splits[:count]
    stats.read += count
    stats.splits.update({name: int((splits == code).sum()) for code, name in enumerate(SPLITS)})
    powers = np.frexp(lengths_of(rows, run.recipe(source))[splits == 0])[1]
    stats.lengths += np.bincount(powers, minlength=len(stats.lengths) + 1)[1:]
    stats.tokens += int(training[count - 1])
    stats.dropped += arrow.label_counts(rows, "dropped")
    stats.changed += arrow.label_counts(rows, "changed")
    return rows
