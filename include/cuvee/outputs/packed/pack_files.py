"""Packs on disk: Parquet as Megatron-Bridge reads it, and NeMo's `.npy` with its metadata."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cuvee.core.arrow import array
from cuvee.outputs.packed.packing import Packs, Sequences

SCHEMA = pa.schema(
    [
        ("input_ids", pa.list_(pa.int32())),
        ("loss_mask", pa.list_(pa.int8())),
        ("seq_start_id", pa.list_(pa.int32())),
    ]
)


class BadPacksError(ValueError):
    """A reader would refuse these packs, or misread them."""


@dataclass
class PackCounts:
    """Running totals and extremes of the packs in one file."""

    packs: int = 0
    sequences: int = 0
    tokens: int = 0
    longest_sequence: int = 0
    most_sequences: int = 0
    shortest_pack: int = 2**31
    longest_pack: int = 0

    def add(self, packs: Packs) -> None:
        lengths = packs.sequences.lengths
        sizes = np.add.reduceat(lengths, np.cumsum(packs.counts) - packs.counts)
        self.packs += len(sizes)
        self.sequences += len(lengths)
        self.tokens += int(sizes.sum())
        self.longest_sequence = max(self.longest_sequence, int(lengths.max()))
        self.most_sequences = max(self.most_sequences, int(packs.counts.max()))
        self.shortest_pack = min(self.shortest_pack, int(sizes.min()))
        self.longest_pack = max(self.longest_pack, int(sizes.max()))

    def metadata(self, length: int, padding: int = 0) -> dict[str, float]:
        """Give a split's entry in NeMo's metadata file. `padding` does not count as filled."""
        return {
            "dataset_max_seqlen": self.longest_sequence,
            "max_samples_per_bin": self.most_sequences,
            "packing_factor": round(self.sequences / self.packs, 2),
            "packing_efficiency": round(100 * (self.tokens - padding) / self.packs / length, 2),
            "pack_size": length,
            "min_packed_seqlen": self.shortest_pack,
        }


def write_parquet(sink: Any, groups: Iterable[Packs]) -> PackCounts:
    """Write packs to an open file, a row group for each of `groups`, and count them."""
    counts = PackCounts()
    options = {"use_dictionary": ["loss_mask.list.element"], "write_statistics": False}
    with pq.ParquetWriter(sink, SCHEMA, compression="zstd", store_schema=False, **options) as file:
        for packs in groups:
            counts.add(packs)
            lists = [
                pa.ListArray.from_arrays(array(bounds.astype(np.int32)), array(values))
                for values, bounds in packs.columns().values()
            ]
            file.write_table(pa.Table.from_arrays(lists, schema=SCHEMA))
    return counts


def read_group(file: pq.ParquetFile, group: int) -> Packs:
    """Read one row group of packs. Raises `BadPacksError` if its columns do not fit together."""
    table = file.read_row_group(group, SCHEMA.names, use_threads=False)
    columns = [table[name].combine_chunks() for name in SCHEMA.names]
    ids, masks, within = (_values(column.flatten()) for column in columns)
    bounds, mask_bounds, firsts = (_values(column.offsets) for column in columns)
    counts = np.diff(firsts)
    # Every pack has a mask for each id, and a first sequence that starts at 0.
    if not np.array_equal(bounds, mask_bounds) or not counts.all() or within[firsts[:-1]].any():
        raise BadPacksError("a pack's ids, mask and starts do not go together")
    lengths = np.diff(within + np.repeat(bounds[:-1], counts), append=bounds[-1])
    if (lengths <= 0).any():
        raise BadPacksError("a pack's starts are out of order")
    return Packs(Sequences(ids, masks.astype(np.uint8), lengths), counts)


def _values(column: pa.Array) -> NDArray[Any]:
    """View a column as a numpy array, with booleans as bytes."""
    return np.from_dlpack(column.cast(pa.uint8()) if column.type == pa.bool_() else column)


class NpySpool:
    """Holds packs on disk, because a `.npy` file must know their number before the first."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._groups, self.counts = 0, PackCounts()

    def add(self, packs: Packs) -> None:
        self.counts.add(packs)
        self._groups += 1
        pickle.dump(packs, self._file)

    def write_to(self, sink: Any) -> None:
        """Write what `numpy.save` would of an array of dicts of lists, but a pack at a time."""
        shape = (self.counts.packs,)
        np.lib.format.write_array_header_1_0(
            sink, {"descr": "|O", "fortran_order": False, "shape": shape}
        )
        # The function that rebuilds an array, and its arguments.
        rebuild = np.empty(0, object).__reduce__()[:2]
        # A list that pickle fills from an iterator.
        items = _Pickled((list, (), None, self._rows()))
        # An array's state: the version of this layout, shape, dtype, Fortran order and items.
        state = (1, shape, np.dtype(object), False, items)
        pickler = pickle.Pickler(sink, protocol=4)
        # Otherwise it keeps every object, in case one comes again.
        pickler.fast = True
        pickler.dump(_Pickled((*rebuild, state)))

    def close(self) -> None:
        self._file.close()

    def _rows(self) -> Iterator[dict[str, list[int]]]:
        self._file.seek(0)
        for _ in range(self._groups):
            columns = {
                name: [values[start:end].tolist() for start, end in pairwise(bounds)]
                for name, (values, bounds) in pickle.load(self._file).columns().items()
            }
            for row in zip(*columns.values(), strict=True):
                yield dict(zip(columns, row, strict=True))


@dataclass(frozen=True)
class _Pickled:
    """Pickles as whatever its recipe builds, so that the object need never exist here."""

    recipe: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe
