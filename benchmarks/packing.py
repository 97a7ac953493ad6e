"""Masking and packing beside transformers and first-fit. See `docs/performance.md`."""

import sys
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.inputs import MB, resized
from benchmarks.measure import Command, show
from benchmarks.tools import CHAT, PEER_SCRIPTS, TOKENIZER, Bench, build_command

LENGTH, REPEATS = 8192, 3


def _build(data: Path, folder: Path, workers: int) -> Command:
    source = {"path": str(data), "content_field": "messages"}
    blend = {"sources": [source], "outputs": {"packed": {"length": LENGTH}}}
    return build_command(blend, folder, workers)


def _baseline(data: Path, folder: Path, workers: int) -> Command:
    return [sys.executable, PEER_SCRIPTS / "mask_and_pack.py", data, TOKENIZER, str(LENGTH), folder]


def _sequences(folder: Path) -> Counter[int]:
    """A hash of each packed sequence with its mask, whichever pack it is in."""
    found = Counter[int]()
    for path in folder.rglob("*.idx.parquet"):
        for batch in pq.ParquetFile(path).iter_batches(64):
            for ids, mask, starts in zip(*batch.columns, strict=True):
                columns = (ids.values.to_numpy().astype("i4"), mask.values.to_numpy().astype("i1"))
                for start, end in pairwise([*starts.as_py(), len(ids)]):
                    found[hash(tuple(column[start:end].tobytes() for column in columns))] += 1
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), {"baseline": _baseline, "build": _build}, _sequences)
        small, size = resized(CHAT, MB // 10, bench.scratch), CHAT.stat().st_size
        for tool in bench.tools:
            bench.warm_up(tool, small)
        peer, ours = (bench.pair(tool, small, CHAT, repeats=REPEATS) for tool in bench.tools)
        bench.require_same(("baseline", CHAT), ("build", CHAT))
        tenfold = bench.pair("build", small, resized(CHAT, 10 * size, bench.scratch), 1, REPEATS)
    rows = [
        (
            *(tool, f"{pair.megabytes:.0f}", f"{pair.wall_after_start:.1f}"),
            *(f"{pair.cpu_rate:.2f}", f"{pair.cpu_rate / peer.cpu_rate:.1f}"),
            f"{pair.large.peak_mib:,.0f}",
        )
        for tool, pair in (("baseline", peer), ("build", ours), ("build", tenfold))
    ]
    header = ("Tool", "MB", "Wall s after start-up", "MB per CPU-s", "Times baseline", "Peak MiB")
    show("Masking and packing", header, rows)


if __name__ == "__main__":
    main()
