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
from cuvee.sources.names import is_compressed, named_format
from cuvee.spec.listing import SourceFile

PART_SIZE = 64 * MIB
_BLOCKS_WANTED, _SMALLEST_BLOCK, _LARGEST_BLOCK = 2048, 16 * KIB, 4 * MIB


class Part(Struct, frozen=True):
    file: SourceFile
    blocks: int
    """How many blocks the whole file has."""
    first: int
    count: int
    seed: int | None = None
    """With a seed, `first` and `count` refer to the file's permuted blocks."""

    @property
    def size(self) -> int:
        """This part's share of the file's bytes."""
        stop = self.first + self.count
        return self.file.size * stop // self.blocks - self.file.size * self.first // self.blocks

    @property
    def label(self) -> str:
        seed = "" if self.seed is None else f"-seed{self.seed}"
        return f"{self.first}-{self.first + self.count}of{self.blocks}{seed}"

    def block_numbers(self) -> list[int]:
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


def content_size(file: SourceFile) -> int:
    """A guess at the decoded size, from the listing alone."""
    if file.attached:
        return file.size + file.attached_size
    if is_compressed(file.name):
        return file.size * 4
    return file.size * 2 if named_format(file.name) == "parquet" else file.size


def block_size(size: int) -> int:
    return min(max(size // _BLOCKS_WANTED, _SMALLEST_BLOCK), _LARGEST_BLOCK)


def split_info_by_size(file: SourceFile, whole: bool) -> SplitInfo:
    size = content_size(file)
    return SplitInfo(max(-(-size // block_size(size)), 1), whole)


def parts_in_input_order(files: list[SourceFile]) -> Iterator[Part]:
    for file in files:
        blocks = max(-(-content_size(file) // PART_SIZE), 1)
        yield from (Part(file, blocks, block, 1) for block in range(blocks))


def parts_in_sampled_order(
    files: list[SourceFile], split_infos: list[SplitInfo], seed: int, files_at_once: int
) -> Iterator[Part]:
    """Interleave the files by the fraction read, so that every prefix is an even sample."""
    offsets = [_salt(file, seed) / 2**64 for file in files]
    spans = [(0.0, 1.0)] * len(files)
    # Touching every compressed file would download the whole dataset, so they take turns.
    whole = sorted(
        (i for i, split_info in enumerate(split_infos) if split_info.whole), key=offsets.__getitem__
    )
    total, before = max(sum(files[i].size for i in whole), 1), 0
    for start in range(0, len(whole), files_at_once):
        cohort = whole[start : start + files_at_once]
        size = sum(files[i].size for i in cohort)
        for i in cohort:
            spans[i] = (before / total, size / total)
        before += size

    def placed(i: int) -> Iterator[tuple[float, int, Part]]:
        file, blocks, (start, width) = files[i], split_infos[i].blocks, spans[i]
        # The salt's other half, so that rank in a cohort says nothing about the offset.
        offset = offsets[i] * 2**26 % 1
        most = max(PART_SIZE * blocks // max(content_size(file), 1), 1)
        first, count = 0, 1
        while first < blocks:
            count = min(count, most, blocks - first)
            position = start + width * (first + offset * count) / blocks
            yield position, i, Part(file, blocks, first, count, seed)
            first, count = first + count, count * 2

    return (part for _, _, part in heapq.merge(*map(placed, range(len(files)))))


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
        node = cell >> (depth - level) | 1 << level
        half = cell >> (depth - level - 1) & 1
        rank |= (half ^ mixed(node ^ np.uint64(salt)) & 1) << level
    first_cells = -(-np.arange(blocks) * 2**depth // blocks)
    return np.argsort(np.minimum.reduceat(rank, first_cells))


def _salt(file: SourceFile, seed: int) -> int:
    return salt_of(seed, file.identity)
