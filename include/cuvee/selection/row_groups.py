"""Walks a segment's rows, a group at a time, with what is needed to find their bytes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cuvee.core import arrow
from cuvee.core.errors import StoreError
from cuvee.core.hashing import digest
from cuvee.parts import ledger
from cuvee.parts.reader import PartReader
from cuvee.selection.matches import NO_DUPLICATES, Duplicates, without_duplicates
from cuvee.selection.shard_plans import PartSlice, ShardPlan
from cuvee.store.runs import Run


@dataclass(frozen=True)
class RowGroup:
    reader: PartReader
    part_slice: PartSlice
    rows: pa.Table
    """With duplicates as dropped rows."""
    splits: NDArray[np.int8]
    lengths: NDArray[np.int32]
    """Each row's tokens in the part, which a duplicate has too."""
    first_token: int
    first_bytes: dict[str, int]
    """Where these rows begin in each side file."""

    def per_token(self, suffix: str, dtype: np.dtype[Any], rows: slice) -> NDArray[Any]:
        """The ids or the masks of some of these rows, back to back."""
        start = self.first_token + int(self.lengths[: rows.start].sum())
        end = start + int(self.lengths[rows].sum())
        pieces = self.reader.read(suffix, start * dtype.itemsize, end * dtype.itemsize)
        return np.frombuffer(b"".join(data for _, data in pieces), dtype)

    def items(self, suffix: str) -> Iterator[tuple[int, bytes | memoryview]]:
        """The number and the bytes in a side file of each row that is kept."""
        sizes, start = arrow.numbers(self.rows, f"{suffix}_size"), self.first_bytes[suffix]
        pieces, data = self.reader.read(suffix, start, start + int(sizes.sum())), memoryview(b"")
        for row, (size, split) in enumerate(zip(sizes.tolist(), self.splits.tolist(), strict=True)):
            held = []
            while size > len(data):
                held.append(data)
                size, (_, data) = size - len(data), next(pieces)
            if split >= 0:
                yield row, b"".join([*held, data[:size]]) if held else data[:size]
            data = data[size:]


def row_groups(run: Run, shard_plan: ShardPlan) -> Iterator[RowGroup]:
    has_matches = shard_plan.has_matches
    for part_slice in shard_plan.slices:
        reader, matches = (
            PartReader(run, shard_plan.source, part_slice.part),
            _matches(run, part_slice),
        )
        row, before = 0, Counter[str]()
        for group in reader.ledger():
            sizes = {s: arrow.numbers(group, f"{s}_size") for s in _sides(group)}
            sizes["bin"] = arrow.numbers(group, "tokens")
            start, stop = max(part_slice.start - row, 0), min(part_slice.stop - row, len(group))
            if start < stop:
                rows = group.slice(start, stop - start)
                if has_matches:
                    rows = without_duplicates(rows, row + start, matches)
                firsts = {s: before[s] + int(sizes[s][:start].sum()) for s in sizes}
                splits, lengths = ledger.splits_of(rows, run.blend.holdout), sizes["bin"]
                yield RowGroup(
                    reader, part_slice, rows, splits, lengths[start:stop], firsts.pop("bin"), firsts
                )
            row += len(group)
            before.update({suffix: int(column.sum()) for suffix, column in sizes.items()})


def _sides(rows: pa.Table) -> list[str]:
    return [name.removesuffix("_size") for name in rows.column_names if name.endswith("_size")]


def _matches(run: Run, part_slice: PartSlice) -> Duplicates:
    if not part_slice.matches:
        return NO_DUPLICATES
    matches = run.load(f"matches/{part_slice.matches}", Duplicates)
    if digest(matches) != part_slice.matches:
        raise StoreError(f"the notes of run {run.id} are damaged", "start a new run")
    return matches
