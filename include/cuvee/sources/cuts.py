"""Cuts files into parts, and puts a source's parts in order.

A file is divided into equal blocks, and a part is a run of them. What a block holds depends on
the format: the JSONL rows that start in its bytes, or its share of a Parquet file's row groups.
Because blocks are fractions of a file, a compressed file can be cut before it is opened.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cuvee.core.shuffling import mixed, salt_of
from cuvee.core.units import KIB, MIB
from cuvee.sources.locations import location_of
from cuvee.sources.names import is_compressed, named_format, needs_conversion
from cuvee.sources.raw import raw_folder
from cuvee.sources.readers.sniffing import HEAD_SIZE
from cuvee.spec.listing import SourceFile
from cuvee.spec.recipe import FACT_VERSIONS
from cuvee.store import Store
from cuvee.store.sealed import cache_value, cached_value

PART_SIZE = 64 * MIB
_BLOCKS_WANTED = 2048
_SMALLEST_BLOCK = 16 * KIB
_LARGEST_BLOCK = 4 * MIB


class Part(Struct, frozen=True):
    """The unit of work and of caching: `count` of a file's blocks, from block `first`."""

    file: SourceFile
    blocks: int
    """How many blocks the whole file has."""
    first: int
    count: int
    seed: int | None = None
    """With a seed, `first` and `count` refer to the file's permuted blocks."""
    is_picked_group: bool = False
    """It is a sampled row group of a file that has few, and has the rows of the unsampled part."""

    @property
    def is_sampled(self) -> bool:
        """Whether it belongs to a sample, which may never come to the rest of the file."""
        return self.seed is not None or self.is_picked_group

    @property
    def size(self) -> int:
        """This part's share of the file's bytes."""
        stop = self.first + self.count
        return self.file.size * stop // self.blocks - self.file.size * self.first // self.blocks

    @property
    def label(self) -> str:
        """What tells it from the file's other parts, in keys and names."""
        seed = "" if self.seed is None else f"-seed{self.seed}"
        return f"{self.first}-{self.first + self.count}of{self.blocks}{seed}"

    def block_numbers(self) -> list[int]:
        """Its blocks' places in the file, in the order in which they are read."""
        if self.seed is None:
            return list(range(self.first, self.first + self.count))
        order = permutation(self.blocks, _salt(self.file, self.seed))
        return [int(block) for block in order[self.first : self.first + self.count]]


@dataclass(frozen=True)
class SplitInfo:
    """How finely a file can be sampled."""

    blocks: int
    whole: bool
    """Any block of it costs the whole file to fetch."""
    has_few_groups: bool = False
    """Its blocks are row groups, and are too few for a sample of this file alone."""


def content_size(file: SourceFile) -> int:
    """A guess at the decoded size, from the listing alone."""
    if file.attached:
        return file.size + file.attached_size
    if is_compressed(file.name):
        return file.size * 4
    if named_format(file.name) == "parquet":
        return file.size * 2
    return file.size


def block_size(size: int) -> int:
    """How large a sample's blocks are, in a file whose content has this size."""
    return min(max(size // _BLOCKS_WANTED, _SMALLEST_BLOCK), _LARGEST_BLOCK)


def parts_in_input_order(files: list[SourceFile]) -> Iterator[Part]:
    """The parts of a source that is read in full: each file from start to end."""
    for file in files:
        blocks = _block_count(file, PART_SIZE)
        for block in range(blocks):
            yield Part(file, blocks, first=block, count=1)


def split_info(store: Store, file: SourceFile) -> SplitInfo:
    """How to sample a file. Only Parquet needs more than the listing: its footer, once."""
    if not has_footer(file):
        return split_info_by_size(file, whole=is_listed_as_whole(file))
    key = f"{raw_folder(file)}/row-groups-{FACT_VERSIONS['rows']}.json"
    groups = cached_value(store, key, int)
    if groups is None:
        found = _read_footer(store, file)
        groups = 0 if found.whole or found.has_few_groups else found.blocks
        cache_value(store, key, groups)
    if groups:
        return SplitInfo(groups, whole=False)
    return split_info_by_size(file, whole=True)


def split_info_among_many(store: Store, file: SourceFile) -> SplitInfo:
    """How to sample one of many files, whose row groups together are enough for a sample."""
    if not has_footer(file):
        return split_info(store, file)
    key = f"{raw_folder(file)}/split-info-{FACT_VERSIONS['rows']}.json"
    info = cached_value(store, key, SplitInfo)
    if info is None:
        info = _read_footer(store, file)
        cache_value(store, key, info)
    return info


def has_footer(file: SourceFile) -> bool:
    """Whether its name says that it is Parquet which can be read by range."""
    return named_format(file.name) == "parquet" and not is_compressed(file.name)


def is_listed_as_whole(file: SourceFile) -> bool:
    """Whether its name is enough to tell that any block of it costs the whole file to fetch."""
    may_be_array = file.name.lower().endswith(".json")
    return not has_footer(file) and (may_be_array or needs_conversion(file.name))


def split_info_by_size(file: SourceFile, whole: bool) -> SplitInfo:
    """How to sample a file that has no blocks of its own."""
    return SplitInfo(_block_count(file, block_size(content_size(file))), whole)


def _block_count(file: SourceFile, size: int) -> int:
    """How many blocks of this size it takes to hold the file. An empty file has one."""
    return max((content_size(file) + size - 1) // size, 1)


def _read_footer(store: Store, file: SourceFile) -> SplitInfo:
    """A Parquet file's row groups as its blocks, unless they are too large to be read in place."""
    from cuvee.sources.readers import parquet

    blob = location_of(file).open(store, file)
    if blob.read(0, HEAD_SIZE).startswith(b"PAR1"):
        with parquet.translate_errors(file.uri):
            opened = parquet.open_parquet(blob)
            if opened.num_row_groups and parquet.can_split_in_place(opened, sampled=False):
                has_enough = parquet.can_split_in_place(opened, sampled=True)
                return SplitInfo(opened.num_row_groups, whole=False, has_few_groups=not has_enough)
    return split_info_by_size(file, whole=True)


def parts_in_sampled_order(
    files: list[SourceFile], split_infos: list[SplitInfo], seed: int, files_at_once: int
) -> Iterator[Part]:
    """The parts of a capped source, in an order of which every prefix is an even sample.

    Each part is given a position from 0 to 1, by the fraction of its file that is read before it.
    The files' parts are then merged by position.
    """
    whole = [index for index, info in enumerate(split_infos) if info.whole]
    turns = turns_of(files, whole, seed, files_at_once)

    def positioned_parts(index: int) -> Iterator[tuple[float, int, Part]]:
        start, width = turns.get(index, (0.0, 1.0))
        for blocks_before, part in sampled_parts(files[index], split_infos[index], seed):
            yield start + width * blocks_before / part.blocks, index, part

    return (part for _, _, part in heapq.merge(*map(positioned_parts, range(len(files)))))


def sampled_parts(file: SourceFile, info: SplitInfo, seed: int) -> Iterator[tuple[float, Part]]:
    """A file's parts in a sample's order. They double in size so that a small sample stays small.

    With each comes the number of the file's blocks that a sample must want before it takes the
    part. That is a seeded point within the part, so that on average a file gives what is wanted.
    """
    # The salt's other half, so that rank in a cohort says nothing about the offset.
    offset = _draw(file, seed) * 2**26 % 1
    if info.has_few_groups:
        # These parts have no seed. With one, they would stand for shares of a regrouped copy.
        for before, group in enumerate(permutation(info.blocks, _salt(file, seed)).tolist()):
            yield before + offset, Part(file, info.blocks, group, count=1, is_picked_group=True)
        return
    most_blocks = max(PART_SIZE * info.blocks // max(content_size(file), 1), 1)
    first, count = 0, 1
    while first < info.blocks:
        count = min(count, most_blocks, info.blocks - first)
        yield first + offset * count, Part(file, info.blocks, first, count, seed)
        first += count
        count *= 2


def turns_of(
    files: list[SourceFile], whole: list[int], seed: int, files_at_once: int
) -> dict[int, tuple[float, float]]:
    """For each index in `whole`, the start and the width of the positions of that file's parts.

    Touching every compressed file would download the whole dataset. So the files that must be
    fetched whole take turns, in cohorts of `files_at_once`, in the order of their draws.
    """
    turns = {}
    whole = sorted(whole, key=lambda index: _draw(files[index], seed))
    total = max(sum(files[index].size for index in whole), 1)
    before = 0
    for start in range(0, len(whole), files_at_once):
        cohort = whole[start : start + files_at_once]
        size = sum(files[index].size for index in cohort)
        for index in cohort:
            turns[index] = (before / total, size / total)
        before += size
    return turns


@lru_cache(maxsize=16)
def permutation(blocks: int, salt: int) -> NDArray[np.intp]:
    """A seeded order in which every prefix is spread evenly over the file.

    Halve the file again and again, and alternate between the halves, with a coin deciding which
    goes first each time (Owen's scrambling).
    """
    # Several cells to a block, so that blocks have nearly equal chances whatever their number.
    depth = (blocks - 1).bit_length() + 3
    cell = np.arange(2**depth, dtype=np.uint64)
    rank = np.zeros_like(cell)
    for level in range(depth):
        node = (cell >> (depth - level)) | (1 << level)
        half = (cell >> (depth - level - 1)) & 1
        coin = mixed(node ^ np.uint64(salt)) & 1
        rank |= (half ^ coin) << level
    first_cells = (np.arange(blocks) * 2**depth + blocks - 1) // blocks
    return np.argsort(np.minimum.reduceat(rank, first_cells))


def _salt(file: SourceFile, seed: int) -> int:
    return salt_of(seed, file.identity)


def _draw(file: SourceFile, seed: int) -> float:
    return _salt(file, seed) / 2**64
