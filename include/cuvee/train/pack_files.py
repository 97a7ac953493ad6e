"""Packed files: reading them by number, and making them on first use."""

import glob
import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cuvee.core.errors import TrainingError
from cuvee.core.hashing import digest
from cuvee.core.shuffling import shuffled
from cuvee.outputs.packed import packing
from cuvee.outputs.packed.pack_files import read_group, write_parquet
from cuvee.outputs.packed.packing import Packs, Padding, Sequences
from cuvee.spec.manifest import SPLIT_STEMS
from cuvee.spec.reasons import RowError
from cuvee.store.base import Sink
from cuvee.store.local import LocalStore
from cuvee.train.examples import Examples

log = logging.getLogger(__name__)
Place = str | Path | list[str]


@dataclass(frozen=True)
class PackedSequenceSpecs:
    """Says how long packs are, and where they lie if they are already made.

    The fields are NeMo's, and Megatron-Bridge's `pad_seq_to_mult`. A path is a `.npy` file, or a
    Parquet file, folder, glob or list.
    """

    packed_sequence_size: int = -1
    tokenizer_model_name: str | None = None
    packed_train_data_path: Place | None = None
    packed_val_data_path: Place | None = None
    packed_metadata_path: str | Path | None = None
    pad_cu_seqlens: bool = False
    packed_test_data_path: Place | None = field(default=None, kw_only=True)
    pad_seq_to_mult: int | None = field(default=1, kw_only=True)


def padding_multiple(specs: Any) -> int:
    """Read `pad_seq_to_mult` from Cuvee's specs or Megatron-Bridge's. NeMo's have none, so 1."""
    multiple = getattr(specs, "pad_seq_to_mult", None)
    return 1 if multiple is None else int(multiple)


def open_packs(place: Place) -> "ParquetPacks | NpyPacks":
    """Open one split's packs as a dataset, in whichever format they have."""
    paths = _paths_at(place)
    if not paths:
        raise TrainingError(f"there are no packs at {place}", "check the path")
    stems = {Path(path).name.partition("_")[0] for path in paths}
    splits = stems & set(SPLIT_STEMS.values())
    has_npy = any(path.endswith(".npy") for path in paths)
    if len(splits) > 1 or (has_npy and len(paths) > 1):
        message = f"{place} covers several splits, or several .npy files"
        raise TrainingError(message, "name one .npy file, or one split's `training_*.parquet`")
    try:
        return NpyPacks(paths[0]) if has_npy else ParquetPacks(paths)
    except (OSError, ValueError) as error:
        message = f"cannot read the packs at {place}: {error}"
        raise TrainingError(message, "make them again") from None


def _paths_at(place: Place) -> list[str]:
    if isinstance(place, list):
        return place
    if Path(place).is_file():
        return [str(place)]
    if Path(place).is_dir():
        files = Path(place).iterdir()
        return sorted(str(file) for file in files if file.suffix in (".parquet", ".pq"))
    return sorted(glob.glob(str(place)))


class ParquetPacks:
    """The packs in some Parquet files, by number. One row group is in memory at a time."""

    def __init__(self, paths: list[str]) -> None:
        self._groups: list[tuple[str, int]] = []
        sizes = []
        for path in paths:
            metadata = pq.read_metadata(path)
            for group in range(metadata.num_row_groups):
                self._groups.append((path, group))
                sizes.append(metadata.row_group(group).num_rows)
        # The number of each row group's first pack.
        self._firsts = [0, *accumulate(sizes)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: int) -> Sequences:
        at = bisect_right(self._firsts, number) - 1
        packs = _group(*self._groups[at])
        within = number - self._firsts[at]
        columns = packs.columns()
        token_offsets = columns["input_ids"][1]
        row_offsets = columns["seq_start_id"][1]
        tokens = slice(token_offsets[within], token_offsets[within + 1])
        rows = slice(row_offsets[within], row_offsets[within + 1])
        found = packs.sequences
        return Sequences(found.ids[tokens], found.masks[tokens], found.lengths[rows])


@lru_cache(maxsize=1)
def _group(path: str, group: int) -> Packs:
    with pq.ParquetFile(path) as file:
        return read_group(file, group)


class NpyPacks:
    """The packs in a `.npy` file, by number.

    The format is a pickle, so all of it is loaded, and it must come from someone trusted.
    """

    def __init__(self, path: str) -> None:
        self._packs = np.load(path, allow_pickle=True)

    def __len__(self) -> int:
        return len(self._packs)

    def __getitem__(self, number: int) -> Sequences:
        pack = self._packs[number]
        ids = np.array(pack["input_ids"])
        masks = np.array(pack["loss_mask"], np.uint8)
        return Sequences(ids, masks, np.diff(pack["seq_start_id"], append=len(ids)))


@dataclass(frozen=True)
class Chosen:
    """Some of a dataset's packs, as a dataset of their own."""

    packs: Any
    numbers: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, number: int) -> Any:
        return self.packs[int(self.numbers[number])]


def packs_digest(packs: Any) -> str:
    """Name a set of packs by their number and a spread of them, without reading them all."""
    numbers = range(0, len(packs), len(packs) // 8 + 1)
    return digest(len(packs), [packs[number].ids.tolist() for number in numbers])


def pack_once(examples: Examples, path: Path, length: int, seed: int, padding: Padding) -> None:
    """Pack the examples into a Parquet file, unless it exists. Rows left out are logged."""
    if path.exists():
        return
    omitted: Counter[str] = Counter()

    def groups() -> Iterator[Packs]:
        for number, window in enumerate(_windows(examples, omitted, seed)):
            fitted = packing.fit(window, length, truncate=False, padding=padding)
            omitted["too_long"] += int(fitted.too_long.sum())
            yield from packing.pack(window, fitted, length, seed, number)

    with LocalStore(str(path.parent)).writer(path.name) as write:
        counts = write_parquet(Sink(write), groups())
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in omitted.items() if count)
        if not counts.packs:
            message = f"no row of {examples.lines.path} can be packed ({left_out})"
            raise TrainingError(message, "raise `packed_sequence_size`, or check the rows")
    if left_out:
        log.warning("the packs of %s leave out %s", examples.lines.path, left_out)


def _windows(examples: Examples, omitted: Counter[str], seed: int) -> Iterator[Sequences]:
    """Encode the rows in shuffled order, and yield as many at a time as are packed together.

    Rows that cannot be used are counted in `omitted`.
    """
    held = []
    tokens = 0
    for number in shuffled(len(examples), seed).tolist():
        try:
            example = examples.strictly(number)
        except RowError as error:
            omitted[error.reason] += 1
            continue
        length = len(example.ids)
        held.append(Sequences(example.ids.astype(np.int32), example.mask, np.array([length])))
        tokens += length
        if tokens >= packing.WINDOW_TOKENS:
            yield Sequences.joined(held)
            held = []
            tokens = 0
    if held:
        yield Sequences.joined(held)
