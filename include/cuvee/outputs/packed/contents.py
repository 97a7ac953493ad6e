"""Digests of what a file of packs holds, whichever version of pyarrow or numpy wrote it."""

import hashlib
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cuvee.outputs.packed.pack_files import read_group


def parquet_digest(path: Path) -> str:
    """Hash the ids, masks and bounds of the packs, in a way that ignores the row groups."""
    hashers = [hashlib.sha256() for _ in range(4)]
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            packs = read_group(file, group)
            sequences = packs.sequences
            columns: list[NDArray[Any]] = [sequences.ids, sequences.masks, sequences.lengths]
            columns.append(packs.counts)
            for hasher, values in zip(hashers, columns, strict=True):
                hasher.update(values.astype("<i8").tobytes())
    return "".join(hasher.hexdigest() for hasher in hashers)


def npy_digest(path: Path) -> str:
    """Hash the packs in a `.npy` file that `NpySpool` wrote, without holding them all."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        array = _PackUnpickler(file).load()
    packs: _HashingList = array.state[-1]
    return packs.hasher.hexdigest()


class _PackUnpickler(pickle.Unpickler):
    """Puts a stand-in for everything that a pickle names, so that none of it is imported or run."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("builtins", "list"):
            return _HashingList
        return _StandIn


class _HashingList:
    """Stands in for the list of all packs, and hashes each in place of keeping it."""

    def __init__(self) -> None:
        self.hasher = hashlib.sha256()

    def append(self, pack: dict[str, list[int]]) -> None:
        self.hasher.update(msgspec.json.encode(pack))

    def extend(self, packs: Iterable[dict[str, list[int]]]) -> None:
        for pack in packs:
            self.append(pack)


class _StandIn:
    """Stands in for numpy's array and dtype."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state
