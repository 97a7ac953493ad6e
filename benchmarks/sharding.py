"""Tars and indexes beside `webdataset` and `energon prepare`. See `docs/performance.md`."""

import io
import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.measure import Command, Pair, show
from benchmarks.tools import PEER_SCRIPTS, Bench, build_command

FEW, MANY, REPEATS = 100, 50_000, 3


def _samples(count: int) -> Iterator[tuple[bytes, str]]:
    """JPEGs of 256 pixels a side, as web crawls are stored. A comment makes each unique."""
    random, images = np.random.default_rng(0), []
    for side in range(16, 48):
        file, pixels = io.BytesIO(), random.integers(0, 256, (side, side, 3), np.uint8)
        Image.fromarray(pixels).resize((256, 256)).save(file, "JPEG")
        images.append(file.getvalue())
    for number, image in enumerate(islice(cycle(images), count)):
        comment = b"\xff\xfe\x00\x0a%08d" % number
        yield image[:2] + comment + image[2:], f"Blurred squares of many colours, number {number}"


def as_folder(count: int, scratch: Path) -> Path:
    folder = scratch / f"images-{count}"
    folder.mkdir()
    with (folder / "metadata.jsonl").open("w") as metadata:
        for number, (image, text) in enumerate(_samples(count)):
            (folder / f"{number}.jpg").write_bytes(image)
            print(json.dumps({"file_name": f"{number}.jpg", "text": text}), file=metadata)
    return folder


def as_parquet(count: int, scratch: Path) -> Path:
    """In groups of 100 rows, as the Hub stores images."""
    path = scratch / f"images-{count}.parquet"
    schema = pa.schema({"image": pa.struct({"bytes": pa.binary()}), "text": pa.string()})
    rows = ({"image": {"bytes": image}, "text": text} for image, text in _samples(count))
    with pq.ParquetWriter(path, schema) as writer:
        while group := list(islice(rows, 100)):
            writer.write_table(pa.Table.from_pylist(group, schema))
    return path


def _build(decode: bool, data: Path, folder: Path, workers: int) -> Command:
    fields = {"image": "file_name" if data.is_dir() else "image", "caption": "text"}
    source = {"path": str(data), "sample_type": "CaptioningSample", "fields": fields}
    blend = {"sources": [source | {"decode": decode}], "outputs": {"energon": {}}}
    return build_command(blend | {"tokenizer": None}, folder, workers)


def _baseline(data: Path, folder: Path, workers: int) -> Command:
    return [sys.executable, PEER_SCRIPTS / "shard_and_prepare.py", data, folder]


def _indexed_samples(folder: Path) -> int:
    (info,) = folder.rglob(".info.json")
    return sum(json.loads(info.read_text())["shard_counts"].values())


TOOLS = {
    "baseline": _baseline,
    "build, `decode: false`": partial(_build, False),
    "build": partial(_build, True),
}


def compare(bench: Bench, source: str, inputs: list[Path]) -> Iterator[tuple[object, ...]]:
    few, tenth, many = inputs
    for tool in TOOLS:
        bench.warm_up(tool, few)
    # In turns, so that a slow spell of the machine falls on all.
    for count in range(1, REPEATS + 1):
        costs = {t: [bench.cost(t, data, 1, count) for data in (few, many)] for t in TOOLS}
    bench.require_same(*((tool, many) for tool in TOOLS))
    rates = {tool: Pair(*pair, MANY - FEW).cpu_rate for tool, pair in costs.items()}
    for tool, (_, large) in costs.items():
        peaks = f"{bench.cost(tool, tenth).peak_mib:,.0f} and {large.peak_mib:,.0f}"
        speed = (f"{rates[tool]:,.0f}", f"{rates[tool] / rates['baseline']:.1f}")
        yield source, tool, f"{large.wall_seconds:.0f}", *speed, peaks


def main() -> None:
    rows = []
    for source, make in (("Folder", as_folder), ("Parquet", as_parquet)):
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(Path(scratch), TOOLS, _indexed_samples)
            inputs = [make(count, bench.scratch) for count in (FEW, MANY // 10, MANY)]
            rows += compare(bench, source, inputs)
    header = ("Source", "Tool", "Wall s", "Samples per CPU-s", "Times baseline")
    show("Sharding and indexing", (*header, "Peak MiB at a tenth, and at the whole"), rows)


if __name__ == "__main__":
    main()
