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
    """NeMo's fields, and Megatron-Bridge's `pad_seq_to_mult`.

    A path is a `.npy` file, or a Parquet file, folder, glob or list.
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
    """From Cuvee's specs, Megatron-Bridge's, or NeMo's, which have no such field."""
    multiple = getattr(specs, "pad_seq_to_mult", None)
    return 1 if multiple is None else int(multiple)


def open_packs(place: Place) -> "ParquetPacks | NpyPacks":
    if isinstance(place, list) or Path(place).is_file():
        paths = place if isinstance(place, list) else [str(place)]
    elif Path(place).is_dir():
        paths = sorted(str(p) for p in Path(place).iterdir() if p.suffix in (".parquet", ".pq"))
    else:
        paths = sorted(glob.glob(str(place)))
    stems = {Path(path).name.partition("_")[0] for path in paths} & set(SPLIT_STEMS.values())
    if len(stems) > 1 or (len(paths) > 1 and any(path.endswith(".npy") for path in paths)):
        message = f"{place} covers several splits, or several .npy files"
        raise TrainingError(message, "name one .npy file, or one split's `training_*.parquet`")
    try:
        if paths:
            return NpyPacks(paths[0]) if paths[0].endswith(".npy") else ParquetPacks(paths)
    except (OSError, ValueError) as error:
        raise TrainingError(
            f"cannot read the packs at {place}: {error}", "make them again"
        ) from None
    raise TrainingError(f"there are no packs at {place}", "check the path")


class ParquetPacks:
    def __init__(self, paths: list[str]) -> None:
        self._groups: list[tuple[str, int]] = []
        sizes = []
        for path in paths:
            metadata = pq.read_metadata(path)
            self._groups += [(path, group) for group in range(metadata.num_row_groups)]
            sizes += [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        self._firsts = [0, *accumulate(sizes)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: int) -> Sequences:
        at = bisect_right(self._firsts, number) - 1
        packs, within = _group(*self._groups[at]), number - self._firsts[at]
        columns = packs.columns()
        tokens, rows = (
            slice(*columns[c][1][within : within + 2]) for c in ("input_ids", "seq_start_id")
        )
        found = packs.sequences
        return Sequences(found.ids[tokens], found.masks[tokens], found.lengths[rows])


@lru_cache(maxsize=1)
def _group(path: str, group: int) -> Packs:
    with pq.ParquetFile(path) as file:
        return read_group(file, group)


class NpyPacks:
    """The format is a pickle, so all of it is loaded, and it must come from someone trusted."""

    def __init__(self, path: str) -> None:
        self._packs = np.load(path, allow_pickle=True)

    def __len__(self) -> int:
        return len(self._packs)

    def __getitem__(self, number: int) -> Sequences:
        pack = self._packs[number]
        ids, masks = np.array(pack["input_ids"]), np.array(pack["loss_mask"], np.uint8)
        return Sequences(ids, masks, np.diff(pack["seq_start_id"], append=len(ids)))


@dataclass(frozen=True)
class Chosen:
    packs: Any
    numbers: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, number: int) -> Any:
        return self.packs[int(self.numbers[number])]


def packs_digest(packs: Any) -> str:
    """Tells sets of packs apart by their number and a spread of them."""
    numbers = range(0, len(packs), len(packs) // 8 + 1)
    return digest(len(packs), [packs[number].ids.tolist() for number in numbers])


def pack_once(examples: Examples, path: Path, length: int, seed: int, padding: Padding) -> None:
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
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in (+omitted).items())
        if not counts.packs:
            message = f"no row of {examples.lines.path} can be packed ({left_out})"
            raise TrainingError(message, "raise `packed_sequence_size`, or check the rows")
    if left_out:
        log.warning("the packs of %s leave out %s", examples.lines.path, left_out)


def _windows(examples: Examples, omitted: Counter[str], seed: int) -> Iterator[Sequences]:
    held, tokens = [], 0
    for number in shuffled(len(examples), seed).tolist():
        try:
            example = examples.strictly(number)
        except RowError as error:
            omitted[error.reason] += 1
            continue
        held.append(
            Sequences(example.ids.astype(np.int32), example.mask, np.array([len(example.ids)]))
        )
        if (tokens := tokens + len(example.ids)) >= packing.WINDOW_TOKENS:
            yield Sequences.joined(held)
            held, tokens = [], 0
    if held:
        yield Sequences.joined(held)
