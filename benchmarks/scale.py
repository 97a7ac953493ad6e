"""`plan` and `select` on blends too large to build here. `docs/performance.md` has the method."""

import argparse
import io
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import measure, show
from benchmarks.tools import TEXT, TOKENIZER
from cuvee.parts.batch import Batch
from cuvee.parts.decisions import Decisions
from cuvee.parts.facts.base import Measurements
from cuvee.parts.layers import LayerInfo, LayerWriter
from cuvee.parts.lookup import ROWS as ROWS_KIND
from cuvee.parts.lookup import PartLayers
from cuvee.parts.pipeline import facts_of
from cuvee.runners.subprocesses import Outcome, StageRequest
from cuvee.selection.shard_plans import ShardPlan
from cuvee.sources import cuts
from cuvee.spec.requests import Request
from cuvee.stages.resolve import resolve
from cuvee.store.runs import Run, open_run

FILES, LEDGER_FILES, ROWS = 100_000, 100, 50_000_000


def simulated_run(folder: Path, files: int, **settings: object) -> Run:
    """A run whose listing has the corpus many times over, each time as another file."""
    folder.mkdir()
    blend = {"tokenizer": str(TOKENIZER), **settings, "sources": [{"path": str(TEXT)}]}
    (folder / "blend.yaml").write_text(json.dumps(blend))
    request = Request(blend=str(folder / "blend.yaml"), store=str(folder / "store"))
    run = open_run(resolve(request))
    (real,) = run.files(0)
    names = (f"{number:06}.jsonl" for number in range(files))
    copies = [msgspec.structs.replace(real, name=name, identity=f"etag:{name}") for name in names]
    run.save("files-0", copies)
    return run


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
    row = as_a_task(run, "plan", f"1% of {FILES:,} Parquet files", scratch)
    footers = len(list(folder.glob("store/raw/*/split-info-*")))
    print(f"planning 1% of them read {footers:,} footers")
    return row


def simulate_facts(run: Run) -> None:
    """Ready parts of made-up rows, with every table that a build would leave and no payload."""
    random, facts = np.random.default_rng(0), facts_of(run, 0)
    parts = list(cuts.parts_in_input_order(run.files(0)))
    count = ROWS // len(parts)
    rows = np.arange(count)
    for part in parts:
        tokens = random.integers(10, 2000, count)
        as_read = {
            "row": rows,
            "offset": np.cumsum(tokens),
            "line": rows + 1,
            "hash_high": random.integers(2**64, size=count, dtype=np.uint64),
            "hash_low": random.integers(2**64, size=count, dtype=np.uint64),
            **Measurements(count).columns,
        }
        token_facts = {
            "bin_size": tokens * run.token_dtype.itemsize,
            "id_sum": tokens.astype(np.uint32),
            "eod": np.ones(count, bool),
        }
        layers = PartLayers(run, 0, part)
        tables = {
            layers.new_key(ROWS_KIND, layers.rows_key): as_read,
            layers.new_key(facts[0].kind, facts[0].key): {"row": rows, **token_facts},
        }
        for key, columns in tables.items():
            writer = LayerWriter(run.store, key, ExitStack())
            writer.add(columns, payloads={})
            writer.save(LayerInfo(key))
        batch, decisions = Batch(as_read, contents=None), Decisions(run, facts)
        batch.attach("tokens", 1, rows, token_facts)
        decisions.add(batch, as_in_file=None)
        decisions.save(0, part, list(map(LayerInfo, tables)), built_by="")


def as_a_task(run: Run, stage: str, case: str, scratch: Path) -> tuple[object, ...]:
    """Runs a stage as the DAG does, and describes the mapped tasks that would follow it."""
    request, target = (
        StageRequest(stage, msgspec.to_builtins(run.task_ref)),
        scratch / "outcome.json",
    )
    command = [sys.executable, "-m", "cuvee.runners.task", target]
    cost = measure(command, scratch / "log", msgspec.json.encode(request))
    outcome = msgspec.json.decode(target.read_bytes(), type=Outcome)
    if outcome.failure:
        raise SystemExit(outcome.failure.message)
    state, kind = ("process-0", list[cuts.Part]) if stage == "plan" else ("shards", list[ShardPlan])
    batches = (run.load(f"{state}-{n}", kind) for n in range(len(outcome.result)))
    sizes = [sum(item.size for item in batch) for batch in batches]
    return (
        f"`{stage}`, {case}",
        f"{cost.wall_seconds:.0f}",
        f"{cost.peak_mib:,.0f}",
        len(sizes),
        f"{len(json.dumps(outcome.result)) / 1000:.0f}",
        f"{max(sizes) / sum(sizes):.1%} of {sum(sizes) / 1e9:,.0f} GB",
    )


def plan_in_full(scratch: Path) -> tuple[object, ...]:
    """Plan a listing that is read from start to end."""
    run = simulated_run(scratch / "whole", FILES)
    return as_a_task(run, "plan", f"{FILES:,} files", scratch)


def select_rows(scratch: Path) -> tuple[object, ...]:
    """Select from ledgers that are all ready."""
    run = simulated_run(scratch / "built", LEDGER_FILES, holdout={"valid": 0.01})
    simulate_facts(run)
    return as_a_task(run, "select", f"{ROWS:,} rows", scratch)


def main() -> None:
    cases = {"plan": plan_in_full, "sample": plan_a_sample, "select": select_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases, help="run this case alone")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        rows = [run(Path(name)) for case, run in cases.items() if only in (None, case)]
    header = ("Stage", "Wall s", "Peak MiB", "Mapped tasks", "XCom kB", "The largest task's bytes")
    show("Scale", header, rows)


if __name__ == "__main__":
    main()
