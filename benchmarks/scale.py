"""`plan` on blends too large to build here. `docs/performance.md` has the method."""

import argparse
import io
import json
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import show
from benchmarks.simulated import as_a_task, simulated_run
from benchmarks.tools import TEXT, TOKENIZER
from cuvee.sources import cuts
from cuvee.spec.requests import Request
from cuvee.stages.resolve import resolve
from cuvee.store.runs import Run, open_run

FILES = 100_000


def write_parquet_files(folder: Path) -> int:
    """Write small files of five row groups, each with other content. Returns their rows in all."""
    marker, template = b"######", io.BytesIO()
    texts = [f"Page {row} of file ###### tells of the harbour. " * 4 for row in range(20)]
    pq.write_table(pa.table({"text": texts}), template, row_group_size=4, compression="none")
    folder.mkdir(parents=True)
    for number in range(FILES):
        content = template.getvalue().replace(marker, b"%06d" % number)
        (folder / f"{number:06}.parquet").write_bytes(content)
    return FILES * len(texts)


def plan_a_sample(scratch: Path) -> tuple[object, ...]:
    """Plan 1% of real Parquet files, and also say what resolving took and how many were opened."""
    folder = scratch / "sampled"
    rows = write_parquet_files(folder / "web")
    source = {"path": "web", "max_samples": rows // 100}
    blend = folder / "blend.yaml"
    blend.write_text(json.dumps({"tokenizer": str(TOKENIZER), "sources": [source]}))
    started = time.monotonic()
    run = open_run(resolve(Request(blend=str(blend), store=str(folder / "store"))))
    print(f"resolved {FILES:,} Parquet files in {time.monotonic() - started:.0f} s")
    row = planned(run, f"1% of {FILES:,} Parquet files", scratch)
    footers = len(list(folder.glob("store/raw/*/split-info-*")))
    print(f"planning 1% of them read {footers:,} footers")
    return row


def planned(run: Run, case: str, scratch: Path) -> tuple[object, ...]:
    """Run `plan` as the DAG does, and describe the mapped tasks that would follow it."""
    result, cost = as_a_task("plan", run.task_ref, scratch)
    batches = (run.load(f"process-0-{n}", list[cuts.Part]) for n in range(len(result)))
    sizes = [sum(part.size for part in batch) for batch in batches]
    return (
        case,
        f"{cost.wall_seconds:.0f}",
        f"{cost.peak_mib:,.0f}",
        len(sizes),
        f"{len(json.dumps(result)) / 1000:.0f}",
        f"{max(sizes) / sum(sizes):.1%} of {sum(sizes) / 1e9:,.0f} GB",
    )


def plan_in_full(scratch: Path) -> tuple[object, ...]:
    """Plan a listing that is read from start to end."""
    return planned(simulated_run(scratch / "whole", TEXT, FILES), f"{FILES:,} files", scratch)


def main() -> None:
    cases = {"plan": plan_in_full, "sample": plan_a_sample}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases, help="run this case alone")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        rows = [run(Path(name)) for case, run in cases.items() if only in (None, case)]
    header = ("Source", "Wall s", "Peak MiB", "Mapped tasks", "XCom kB", "The largest task's bytes")
    show("Planning", header, rows)


if __name__ == "__main__":
    main()
