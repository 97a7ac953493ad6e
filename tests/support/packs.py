"""A release's masks and packs, read without any of Cuvee's format code."""

import io
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq


def files_of(built, output, split="train", suffix=""):
    files = (f for f in built.manifest["files"] if (f["output"], f["split"]) == (output, split))
    return [file for file in files if file["path"].endswith(suffix)]


def masked(built, source=0, split="train"):
    """Each document's ids, and its shifted mask."""
    name, documents = built.sources[source]["name"], built.documents(source, split)
    files = [file for file in files_of(built, "masks", split, ".bin") if file["source"] == name]
    masks = b"".join(built.store.read(file["path"]) for file in files)
    ends = np.cumsum([0, *map(len, documents)])
    assert ends[-1] == len(masks)
    return [(ids, list(masks[a:b])) for ids, (a, b) in zip(documents, pairwise(ends), strict=True)]


def packs(built, split="train", suffix=".parquet"):
    data = [
        io.BytesIO(built.store.read(f["path"])) for f in files_of(built, "packed", split, suffix)
    ]
    if suffix == ".npy":
        return [pack for file in data for pack in np.load(file, allow_pickle=True)]
    return [pack for file in data for pack in pq.read_table(file).to_pylist()]


def unpacked(packs):
    return [
        (pack["input_ids"][start:end], pack["loss_mask"][start:end])
        for pack in packs
        for start, end in pairwise([*pack["seq_start_id"], len(pack["input_ids"])])
    ]
