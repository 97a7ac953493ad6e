"""The rows of a part, whatever the file's format and wherever it lies."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from cuvee.core.errors import CuveeError
from cuvee.core.hashing import digest
from cuvee.core.threads import read_ahead
from cuvee.core.units import KIB
from cuvee.sources import conversion
from cuvee.sources.cuts import Part, SplitInfo, split_info_by_size
from cuvee.sources.locations.blobs import open_blob
from cuvee.sources.locations.disk import LocalFile
from cuvee.sources.locations.hub.download import HubRanges, download
from cuvee.sources.locations.hub.transfer import is_in_git
from cuvee.sources.media.loading import with_media
from cuvee.sources.names import is_compressed, named_format, needs_rewriting
from cuvee.sources.raw import raw_folder
from cuvee.sources.readers import jsonl, parquet, sniffing
from cuvee.sources.readers.compression import compression_of
from cuvee.sources.readers.options import ReadOptions, present_columns
from cuvee.sources.readers.rows import RowBatch
from cuvee.sources.readers.tars import sample_records
from cuvee.spec.listing import SourceFile
from cuvee.spec.recipe import ALGORITHM
from cuvee.store import Store
from cuvee.store.blobs import Blob
from cuvee.store.chunked import ChunkedWriter, open_chunked
from cuvee.store.sealed import cache_value, cached_value

_SMALL_FILE = 256 * KIB


@dataclass(frozen=True)
class SplittableFile:
    """A file's content in a form whose blocks can be read one by one."""

    blob: Blob
    places: str = ""
    """For JSONL, how rows are placed; empty for Parquet."""
    regrouped: bool = False
    archive: Blob | None = None
    """The tar whose members the rows point to."""


def split_info(store: Store, file: SourceFile) -> SplitInfo:
    """How to sample a file. Only Parquet needs more than the listing: its footer, once."""
    if is_compressed(file.name) or named_format(file.name) != "parquet":
        may_be_array = file.name.lower().endswith(".json")
        return split_info_by_size(file, whole=may_be_array or needs_rewriting(file.name))
    key = f"{raw_folder(file)}/row-groups-{ALGORITHM}.json"
    groups = cached_value(store, key, int)
    if groups is None:
        blob, groups = open_blob(store, file), 0
        if blob.read(0, sniffing.HEAD_SIZE).startswith(b"PAR1"):
            with parquet.translate_errors(file.uri):
                opened = parquet.open_parquet(blob)
                groups = opened.num_row_groups if parquet.can_split_in_place(opened, True) else 0
        cache_value(store, key, groups)
    return SplitInfo(groups, whole=False) if groups else split_info_by_size(file, whole=True)


def costs_whole(file: SourceFile) -> bool:
    """Whether even a sample fetches all of a file. A small one is worth checking by hash."""
    return needs_rewriting(file.name) or file.size <= _SMALL_FILE or is_in_git(file)


class _NotStagedError(Exception):
    """The file has still to be converted."""


def is_splittable(store: Store, file: SourceFile, options: ReadOptions, sampled: bool) -> bool:
    """Whether a file that is at hand can be read in parts with no more converting."""
    try:
        make_splittable(store, file, options, sampled, may_stage=False)
    except (_NotStagedError, CuveeError):
        # An error is for the job that works on the file to heal or report.
        return False
    return True


def make_splittable(
    store: Store, file: SourceFile, options: ReadOptions, sampled: bool, may_stage: bool = True
) -> SplittableFile:
    """Open a file, first downloading and restaging it if that is needed and not yet done."""

    def staged(name: str, write: Callable[[Blob, ChunkedWriter], None]) -> Blob:
        folder = f"{raw_folder(file)}/{name}-{ALGORITHM}"
        if done := open_chunked(store, folder):
            return done
        if not may_stage:
            raise _NotStagedError
        writer = ChunkedWriter(store, folder)
        write(download(store, file) if isinstance(blob, HubRanges) else blob, writer)
        return writer.commit()

    def rewrite(whole: Blob, target: ChunkedWriter) -> None:
        target.writelines(
            conversion.rewritten(conversion.content_of(whole, file), options, file.uri)
        )

    blob = open_blob(store, file)
    if isinstance(blob, HubRanges) and (not sampled or costs_whole(file)):
        blob = download(store, file)
    if options.field_paths and named_format(file.name) == "tar":
        if compression_of(blob.read(0, sniffing.HEAD_SIZE)):
            blob = staged(
                "tar", lambda whole, target: target.writelines(conversion.unpacked(whole, file))
            )
        rows = staged(
            "adjacent-samples",
            lambda whole, target: target.writelines(sample_records(whole, file.uri)),
        )
        return SplittableFile(rows, "carried", archive=blob)
    content = conversion.content_of(blob, file)
    if content.is_wrapped or not (content.is_columnar or content.format == "jsonl"):
        # Only tables and text are rewritten differently for different sources.
        by_source = (content.format, options) if content.places == "carried" else ()
        blob = staged(f"plain-{digest(*by_source)}", rewrite)
    if not content.is_columnar:
        return SplittableFile(blob, content.places)
    with parquet.translate_errors(file.uri):
        if content.format == "parquet" and parquet.can_split_in_place(
            parquet.open_parquet(blob), sampled
        ):
            return SplittableFile(blob)
    blob = staged(
        f"regrouped-{digest(options.columns)}",
        lambda whole, target: conversion.regroup(whole, content.format, options, target, file.uri),
    )
    return SplittableFile(blob, regrouped=True)


def read_part(store: Store, part: Part, options: ReadOptions) -> Iterator[RowBatch]:
    content = make_splittable(store, part.file, options, part.seed is not None)
    return with_any_media(_rows(content, part, options), store, part.file, options, content.archive)


def with_any_media(
    batches: Iterator[RowBatch],
    store: Store,
    file: SourceFile,
    options: ReadOptions,
    archive: Blob | None = None,
) -> Iterator[RowBatch]:
    for batch in batches:
        yield from (
            with_media(batch, store, file, archive, options) if options.field_paths else [batch]
        )


def _rows(content: SplittableFile, part: Part, options: ReadOptions) -> Iterator[RowBatch]:
    if not content.places:
        return parquet_batches(content.blob, part.file, options, part, content.regrouped)
    options = replace(options, longest=_longest_line(options, content.places))
    chunks = _line_chunks(content.blob, part, options.longest)
    return (
        jsonl.parse_chunk(chunk, options, content.blob.size, content.places) for chunk in chunks
    )


def fetch_ranges(store: Store, part: Part, options: ReadOptions) -> None:
    """Download what `read_part` will ask for, by asking for it."""
    content = make_splittable(store, part.file, options, part.seed is not None)
    if isinstance(content.blob, HubRanges):
        # JSONL need not be parsed for that.
        reads = (
            _line_chunks(content.blob, part, options.longest)
            if content.places
            else read_part(store, part, options)
        )
        deque(reads, maxlen=0)


def parquet_batches(
    blob: Blob,
    file: SourceFile,
    options: ReadOptions,
    part: Part | None = None,
    by_rows: bool = False,
) -> Iterator[RowBatch]:
    """A part's rows, or with no part, all."""
    part = part or Part(file, blocks=1, first=0, count=1)
    with parquet.translate_errors(file.uri):
        opened = parquet.open_parquet(blob)
        present = present_columns(opened.schema_arrow.names, options, file.uri)
        starts = parquet.group_starts(opened)
        for block in part.block_numbers():
            # By rows once regrouped, so that how it was regrouped cannot change a part.
            if by_rows:
                rows = _share(starts[-1], block, part.blocks)
            else:
                groups = _share(opened.num_row_groups, block, part.blocks)
                rows = range(starts[groups.start], starts[groups.stop])
            yield from parquet.read_rows(opened, starts, rows, present, options)


def _longest_line(options: ReadOptions, places: str) -> int:
    """Rewritten rows were measured at their source, and have since grown by JSON's escapes."""
    return 6 * options.longest + KIB if places == "carried" else options.longest


def _line_chunks(blob: Blob, part: Part, longest: int) -> Iterator[jsonl.LineChunk]:
    def in_block(block: int) -> Iterator[jsonl.LineChunk]:
        span = _share(blob.size, block, part.blocks)
        return jsonl.line_chunks(blob, span.start, span.stop, longest) if span else iter(())

    blocks = part.block_numbers()
    if len(blocks) == 1 or isinstance(blob, LocalFile):
        return chain.from_iterable(map(in_block, blocks))
    return chain.from_iterable(read_ahead(lambda block: list(in_block(block)), blocks))


def _share(total: int, block: int, blocks: int) -> range:
    return range(total * block // blocks, total * (block + 1) // blocks)
