"""`plan` and `select` on blends too large to build here. `docs/performance.md` has the method."""

import io
import json
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from benchmarks.measure import measure, show
from benchmarks.tools import TEXT, TOKENIZER
from cuvee.parts import ledger, metadata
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


def simulate_ledgers(run: Run) -> None:
    """Parts with receipts and ledgers of made-up rows, and no tokens."""
    random, recipe = np.random.default_rng(0), run.recipe(0)
    every = list(cuts.parts_in_input_order(run.files(0)))
    count = ROWS // len(every)
    for part in every:
        tokens = random.integers(10, 2000, count, np.int32)
        hashes = [None, pa.py_buffer(random.bytes(16 * count))]
        columns = {
            "offset": np.cumsum(tokens, dtype=np.int64),
            "line": np.arange(1, count + 1),
            "tokens": tokens,
            "id_sum": tokens.astype(np.uint32),
            "eod": np.ones(count, bool),
            "conversation": np.zeros(count, bool),
            "hash": pa.FixedSizeBinaryArray.from_buffers(pa.binary(16), count, hashes),
        }
        arrays = [columns.get(f.name, pa.nulls(count, f.type)) for f in ledger.PART_SCHEMA]
        rows, file = pa.table(arrays, schema=ledger.PART_SCHEMA), io.BytesIO()
        with ledger.LedgerWriter(file, ledger.PART_SCHEMA) as writer:
            for start in range(0, count, 10_000):
                writer.add(rows.slice(start, 10_000))
        run.store.put(f"{metadata.part_key(part, recipe)}.parquet", file.getbuffer())
        checksum = xxhash.xxh3_128_hexdigest(file.getbuffer())
        receipt = metadata.PartMetadata(
            "", count, count, int(tokens.sum()), [], checksum, None, 0, []
        )
        metadata.save_receipt(run.store, part, recipe, receipt)


def as_a_task(run: Run, step: str, case: str, scratch: Path) -> tuple[object, ...]:
    """Runs a step as the DAG does, and describes the mapped tasks that would follow it."""
    request, target = (
        StageRequest(step, msgspec.to_builtins(run.task_ref)),
        scratch / "outcome.json",
    )
    command = [sys.executable, "-m", "cuvee.runners.task", target]
    cost = measure(command, scratch / "log", msgspec.json.encode(request))
    outcome = msgspec.json.decode(target.read_bytes(), type=Outcome)
    if outcome.failure:
        raise SystemExit(outcome.failure.message)
    note, kind = ("process-0", list[cuts.Part]) if step == "plan" else ("shards", list[ShardPlan])
    batches = (run.load(f"{note}-{n}", kind) for n in range(len(outcome.result)))
    sizes = [sum(item.size for item in batch) for batch in batches]
    return (
        f"`{step}`, {case}",
        f"{cost.wall_seconds:.0f}",
        f"{cost.peak_mib:,.0f}",
        len(sizes),
        f"{len(json.dumps(outcome.result)) / 1000:.0f}",
        f"{max(sizes) / sum(sizes):.1%} of {sum(sizes) / 1e9:,.0f} GB",
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        whole = simulated_run(scratch / "whole", FILES)
        rows = [as_a_task(whole, "plan", f"{FILES:,} files", scratch)]
        built = simulated_run(scratch / "built", LEDGER_FILES, holdout={"valid": 0.01})
        simulate_ledgers(built)
        rows.append(as_a_task(built, "select", f"{ROWS:,} rows", scratch))
    header = ("Step", "Wall s", "Peak MiB", "Mapped tasks", "XCom kB", "The largest task's bytes")
    show("Scale", header, rows)


if __name__ == "__main__":
    main()
