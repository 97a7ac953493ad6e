"""A folder of JSONL, read a line at a time."""

import os
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from cuvee.core.errors import TrainingError
from cuvee.core.hashing import digest
from cuvee.spec.manifest import SPLIT_STEMS
from cuvee.store.base import Sink
from cuvee.store.local import LocalStore, file_stamp

# The columns of a file's index, which has a row for each line.
_START = 0
_HASH = 1


@dataclass(frozen=True)
class Lines:
    """Some lines of a file, which are read by number."""

    path: Path
    starts: NDArray[np.uint64]
    content: str
    """A digest of which lines these are."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(int(self.starts[number]))
            return file.readline()


def split_lines(root: Path, held_out: float, cache: Path) -> dict[str, Lines]:
    """Find each split's lines in a folder of JSONL, or in one file.

    A split without a file takes the share `held_out` of the training lines.
    """
    paths = {}
    if root.is_file():
        paths["train"] = root
    else:
        for split, stem in SPLIT_STEMS.items():
            if (root / f"{stem}.jsonl").exists():
                paths[split] = root / f"{stem}.jsonl"
    if "train" not in paths:
        raise TrainingError(f"{root} has no training.jsonl", "give its folder, or one JSONL file")
    indexes = {split: _index(path, cache) for split, path in paths.items()}
    missing = [split for split in SPLIT_STEMS if split not in paths]
    training = indexes["train"]
    for split, is_chosen in carved(training[:, _HASH], missing, held_out).items():
        indexes[split] = training[is_chosen]
    found = {}
    for split, index in indexes.items():
        path = paths.get(split, paths["train"])
        found[split] = Lines(path, starts=index[:, _START], content=_content(index))
    if not found["train"]:
        raise TrainingError(f"{paths['train']} has no row to train on", "check the file")
    return found


def carved(hashes: NDArray[np.uint64], splits: list[str], share: float) -> dict[str, NDArray[Any]]:
    """Hold out a share of the items for each of `splits`, by their hashes, so copies stay together.

    Returns a mask of the items for each of those and for `train`, or nothing if none is held out.
    """
    if not 0 <= share < 0.5:
        raise TrainingError(f"`holdout` is {share}", "give a share from 0 to below 0.5")
    if not splits or not share:
        return {}
    distinct = np.unique(hashes)
    # With fewer than ten, every item is worth more in training.
    if len(distinct) < 10:
        return {}
    count = max(round(share * len(distinct)), 1)
    held_out = {"valid": distinct[:count], "test": distinct[-count:]}
    found = {split: np.isin(hashes, held_out[split]) for split in splits}
    is_held_out = np.any(list(found.values()), axis=0)
    return {"train": ~is_held_out, **found}


def _content(index: NDArray[np.uint64]) -> str:
    return str(xxhash.xxh3_128_hexdigest(index[:, _HASH].tobytes()))


def _index(path: Path, cache: Path) -> NDArray[np.uint64]:
    """Find the start and the hash of each line that is not blank. The result is cached."""
    store = LocalStore(str(cache))
    key = f"{digest(os.path.realpath(path), file_stamp(path.stat()))}.npy"
    if not store.stat(key):
        entries = array("Q")
        position = 0
        with path.open("rb") as file:
            for line in file:
                if text := line.strip():
                    entries.extend((position, xxhash.xxh3_64_intdigest(text)))
                position += len(line)
        with store.writer(key) as write:
            np.save(Sink(write), np.frombuffer(entries, np.uint64).reshape(-1, 2))
    index: NDArray[np.uint64] = np.load(store.uri(key))
    return index
