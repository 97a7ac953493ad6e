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


@dataclass(frozen=True)
class Lines:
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
    """A split without a file takes the share `held_out` of the training lines."""
    paths = {split: root / f"{stem}.jsonl" for split, stem in SPLIT_STEMS.items()}
    paths = {"train": root} if root.is_file() else {s: p for s, p in paths.items() if p.exists()}
    if "train" not in paths:
        raise TrainingError(f"{root} has no training.jsonl", "give its folder, or one JSONL file")
    indexes = {split: _index(path, cache) for split, path in paths.items()}
    missing = [split for split in SPLIT_STEMS if split not in paths]
    index = indexes["train"]
    indexes |= {s: index[chosen] for s, chosen in carved(index[:, 1], missing, held_out).items()}
    found = {
        split: Lines(paths.get(split, paths["train"]), own[:, 0], _content(own))
        for split, own in indexes.items()
    }
    if not found["train"]:
        raise TrainingError(f"{paths['train']} has no row to train on", "check the file")
    return found


def carved(hashes: NDArray[np.uint64], splits: list[str], share: float) -> dict[str, NDArray[Any]]:
    """Which items go to each of `splits`, and to `train`. Copies stay together."""
    if not 0 <= share < 0.5:
        raise TrainingError(f"`holdout` is {share}", "give a share from 0 to below 0.5")
    distinct = np.unique(hashes) if splits and share else hashes[:0]
    # With fewer than ten, every item is worth more in training.
    count = max(round(share * len(distinct)), 1) if len(distinct) >= 10 else 0
    sides = {"valid": distinct[:count], "test": distinct[len(distinct) - count :]}
    found = {split: np.isin(hashes, sides[split]) for split in splits if count}
    return {"train": ~np.any(list(found.values()), axis=0), **found} if found else {}


def _content(index: NDArray[np.uint64]) -> str:
    return str(xxhash.xxh3_128_hexdigest(index[:, 1].tobytes()))


def _index(path: Path, cache: Path) -> NDArray[np.uint64]:
    """The start and the hash of each line that is not blank."""
    store = LocalStore(str(cache))
    key = f"{digest(os.path.realpath(path), file_stamp(path.stat()))}.npy"
    if not store.stat(key):
        entries, position = array("Q"), 0
        with path.open("rb") as file:
            for line in file:
                if text := line.strip():
                    entries.extend((position, xxhash.xxh3_64_intdigest(text)))
                position += len(line)
        with store.writer(key) as write:
            np.save(Sink(write), np.frombuffer(entries, np.uint64).reshape(-1, 2))
    index: NDArray[np.uint64] = np.load(store.uri(key))
    return index
