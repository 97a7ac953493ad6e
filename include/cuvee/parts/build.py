"""Makes a part ready: from cached facts if they are enough, or else in one pass over its rows."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from cuvee.core.errors import BlendError, source_context
from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.core.process_state import gc_deferred
from cuvee.core.work import count_work
from cuvee.parts.batch import Batch, read_batch
from cuvee.parts.cache import FactCache, NotCachedError
from cuvee.parts.contents import Contents
from cuvee.parts.decisions import Decisions
from cuvee.parts.encoding import PartEncoder, audited
from cuvee.parts.examples import with_excerpt
from cuvee.parts.facts.base import Fact
from cuvee.parts.layers import LayerInfo, LayerWriter
from cuvee.parts.lookup import ROWS, PartLayers
from cuvee.parts.metadata import PartMetadata, save_metadata
from cuvee.parts.pieces import in_pieces
from cuvee.parts.pipeline import decide, facts_of
from cuvee.sources.cuts import Part
from cuvee.sources.readers.options import read_options
from cuvee.sources.readers.rows import RowBatch
from cuvee.sources.reading import read_part
from cuvee.store.runs import Run
from cuvee.store.sealed import retry_on_corruption


class Sink(Protocol):
    """What a pass over a part gives each decided batch to."""

    tokens: int
    """Those of the kept rows so far."""

    def add(self, batch: Batch, as_in_file: RowBatch | None) -> None:
        """Take the next batch, with its rows from the file if that is being read."""


S = TypeVar("S", bound=Sink)


@dataclass(frozen=True)
class Passed(Generic[S]):
    """A finished pass over a part."""

    sink: S
    layers: list[LayerInfo]
    """All that gave a fact. The first has the rows as they were read."""
    read_file: bool


def build_part(
    run: Run, source: int, part: Part, advance: ProgressCallback = no_progress
) -> PartMetadata:
    """Decide on every row of a part, measuring only the facts that the cache lacks."""
    facts = facts_of(run, source)
    with source_context(run.blend.sources[source].name, part.file.name):
        if run.recipe(source).open_thresholds:
            message = "this run has not found where `top` cuts it"
            raise BlendError(message, "start a new run, once the DAG shows the blend as it is now")
        passed = pass_over(run, source, part, facts, partial(Decisions, run, facts), advance)
        built_by = run.id if passed.read_file else ""
        return passed.sink.save(source, part, passed.layers, built_by)


def pass_over(
    run: Run,
    source: int,
    part: Part,
    facts: list[Fact],
    new_sink: Callable[[], S],
    advance: ProgressCallback,
) -> Passed[S]:
    """Take a part's rows through some facts. A pass that must start again gets a new sink."""

    def from_file(encoder: PartEncoder | None) -> Passed[S]:
        return _from_file(run, source, part, facts, new_sink(), advance, encoder)

    with source_context(run.blend.sources[source].name, part.file.name):
        with suppress(NotCachedError):
            return _from_cache(run, source, part, facts, new_sink(), advance)
        return retry_on_corruption(partial(audited, run, from_file))


def _from_cache(
    run: Run, source: int, part: Part, facts: list[Fact], sink: S, advance: ProgressCallback
) -> Passed[S]:
    """Opens neither the file nor the tokenizer. Raises at the first fact that is missing."""
    layers = PartLayers(run, source, part)
    rows_layer = next(layers.load(ROWS, layers.rows_key), None)
    if rows_layer is None:
        raise NotCachedError
    cache = FactCache(run, layers, ExitStack())
    cache.use(rows_layer.info)
    for as_read in rows_layer.columns():
        batch = Batch(as_read, contents=None)
        decide(batch, facts, cache)
        sink.add(batch, as_in_file=None)
        advance(0)
    return Passed(sink, list(cache.used.values()), read_file=False)


def _from_file(
    run: Run,
    source: int,
    part: Part,
    facts: list[Fact],
    sink: S,
    advance: ProgressCallback,
    encoder: PartEncoder | None,
) -> Passed[S]:
    """Reads the part once, and adds a layer for each fact that any of its rows lacked."""
    recipe, layers = run.recipe(source), PartLayers(run, source, part)
    rows_layer = next(layers.load(ROWS, layers.rows_key), None)
    rows_key = rows_layer.info.key if rows_layer else layers.new_key(ROWS, layers.rows_key)
    first_row = lines = 0
    with ExitStack() as open_files:
        cache = FactCache(run, layers, open_files)
        cache.use(LayerInfo(rows_key))
        rows_writer = LayerWriter(run.store, rows_key, open_files)

        def take(rows: RowBatch) -> None:
            batch = read_batch(rows, Contents(rows, recipe, encoder), first_row, lines)
            decide(batch, facts, cache)
            sink.add(batch, rows)
            if rows_layer is None:
                rows_writer.add(batch.as_read, payloads={})

        # Not a `for` loop, so that the collector also waits while a batch is parsed.
        batches = iter(_rows_of(run, source, part))
        while True:
            tokens_before = sink.tokens
            with gc_deferred():
                rows = next(batches, None)
                if rows is None:
                    break
                if len(rows):
                    take(rows)
                first_row += len(rows)
                lines += rows.line_count
                size = int(rows.share * part.file.size)
                # Or a long row would still be held while the next one is read.
                del rows
            advance(size, sink.tokens - tokens_before)
    rows_info = LayerInfo(rows_key, lines=lines)
    cache.use(rows_info)
    cache.save()
    if rows_layer is None:
        rows_writer.save(rows_info)
    count_work(cache.work)
    return Passed(sink, list(cache.used.values()), read_file=True)


def _rows_of(run: Run, source: int, part: Part) -> Iterable[RowBatch]:
    recipe = run.recipe(source)
    return in_pieces(read_part(run.store, part, read_options(recipe)), recipe)


def add_excerpts(run: Run, source: int, part: Part, metadata: PartMetadata) -> PartMetadata:
    """Read as far into a part as its examples lie, and keep their excerpts for later runs."""

    def complete() -> PartMetadata:
        waiting, examples, first_row = list(metadata.examples), [], 0
        for rows in _rows_of(run, source, part):
            while waiting and waiting[0].row < first_row + len(rows):
                examples.append(with_excerpt(waiting.pop(0), rows, first_row))
            if not waiting:
                break
            first_row += len(rows)
        return replace(metadata, examples=examples)

    with source_context(run.blend.sources[source].name, part.file.name):
        completed = retry_on_corruption(complete)
    save_metadata(run, source, part, completed)
    return completed
