"""`plan` and `select` on blends too large to build here. `docs/performance.md` has the method."""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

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


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        whole = simulated_run(scratch / "whole", FILES)
        rows = [as_a_task(whole, "plan", f"{FILES:,} files", scratch)]
        built = simulated_run(scratch / "built", LEDGER_FILES, holdout={"valid": 0.01})
        simulate_facts(built)
        rows.append(as_a_task(built, "select", f"{ROWS:,} rows", scratch))
    header = ("Stage", "Wall s", "Peak MiB", "Mapped tasks", "XCom kB", "The largest task's bytes")
    show("Scale", header, rows)


if __name__ == "__main__":
    main()
