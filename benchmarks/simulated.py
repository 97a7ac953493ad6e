"""Runs whose listings and cached facts are made up, for blends too large to build here."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks.measure import Cost, measure
from benchmarks.tools import TOKENIZER
from cuvee.parts.batch import Batch
from cuvee.parts.decisions import Decisions
from cuvee.parts.facts.base import Measurements
from cuvee.parts.layers import LayerInfo, LayerWriter
from cuvee.parts.lookup import ROWS, PartLayers
from cuvee.parts.metadata import parts_of
from cuvee.parts.pipeline import facts_of
from cuvee.runners.subprocesses import Outcome, StageRequest
from cuvee.sources.cuts import Part
from cuvee.spec.requests import Request
from cuvee.stages.resolve import resolve
from cuvee.store.runs import Run, open_run

# Given the numbers of some documents, counted through the blend, the bands of their signatures.
Signer = Callable[[NDArray[np.int64]], dict[str, NDArray[np.uint64]]]


def simulated_run(folder: Path, data: Path, files: int, sources: int = 1, **settings: Any) -> Run:
    """A run in which each source lists `data` many times over, each time as another file."""
    folder.mkdir()
    entries = [{"name": f"s{number}", "path": str(data)} for number in range(sources)]
    blend = {"tokenizer": str(TOKENIZER), **settings, "sources": entries}
    (folder / "blend.yaml").write_text(json.dumps(blend))
    request = Request(blend=str(folder / "blend.yaml"), store=str(folder / "store"))
    run = open_run(resolve(request))
    (real,) = run.files(0)
    for source in range(sources):
        names = (f"{number:06}.jsonl" for number in range(source * files, (source + 1) * files))
        copies = [msgspec.structs.replace(real, name=one, identity=f"etag:{one}") for one in names]
        run.save(f"files-{source}", copies)
    return run


def simulate_facts(run: Run, rows_per_part: int, sign: Signer | None = None) -> None:
    """Ready parts of made-up rows, with every table that a build would leave and no payload."""
    random, done = np.random.default_rng(0), 0
    for source in range(len(run.blend.sources)):
        for part, _ in parts_of(run, source):
            bands = sign(np.arange(done, done + rows_per_part)) if sign else {}
            _simulate_part(run, source, part, random.integers(10, 2000, rows_per_part), bands)
            done += rows_per_part


def _simulate_part(
    run: Run, source: int, part: Part, tokens: NDArray[np.int64], bands: dict[str, Any]
) -> None:
    count, facts, layers = len(tokens), facts_of(run, source), PartLayers(run, source, part)
    rows, random = np.arange(count), np.random.default_rng(tokens[:8])
    as_read = {
        "row": rows,
        "offset": np.cumsum(tokens),
        "line": rows + 1,
        "hash_high": random.integers(2**64, size=count, dtype=np.uint64),
        "hash_low": random.integers(2**64, size=count, dtype=np.uint64),
        **Measurements(count).columns,
    }
    measured = {
        "signature": bands,
        "tokens": {
            "bin_size": tokens * run.token_dtype.itemsize,
            "id_sum": tokens.astype(np.uint32),
            "eod": np.ones(count, bool),
        },
    }
    batch, decisions = Batch(as_read, contents=None), Decisions(run, facts)
    tables = {layers.new_key(ROWS, layers.rows_key): as_read}
    for fact in facts:
        if fact.ledger_group and fact.kind != "chat_tokens":
            columns = measured[fact.ledger_group]
            batch.attach(fact.ledger_group, len(tables), rows, columns)
            tables[layers.new_key(fact.kind, fact.key)] = {"row": rows, **columns}
    for key, columns in tables.items():
        writer = LayerWriter(run.store, key, ExitStack())
        writer.add(columns, payloads={})
        writer.save(LayerInfo(key))
    decisions.add(batch, as_in_file=None)
    decisions.save(source, part, list(map(LayerInfo, tables)), built_by="")


def take_calls(scratch: Path) -> int:
    """How many calls tasks have made to the store since this was last asked."""
    calls = scratch / "calls"
    count = calls.stat().st_size
    calls.write_bytes(b"")
    return count


def as_a_task(stage: str, task_ref: object, scratch: Path) -> tuple[Any, Cost]:
    """Run a stage as the DAG does, on one worker. Returns its result, and what the process cost."""
    request = StageRequest(stage, msgspec.to_builtins(task_ref), cpus=1)
    target = scratch / "outcome.json"
    command = [sys.executable, "-m", "benchmarks.slow_store", target]
    counting = {
        "STORE_MODULE": "cuvee.runners.task",
        "STORE_DELAY": "0",
        "STORE_CALLS": str(scratch / "calls"),
    }
    cost = measure(command, scratch / "log", msgspec.json.encode(request), **counting)
    outcome = msgspec.json.decode(target.read_bytes(), type=Outcome)
    if outcome.failure:
        raise SystemExit(outcome.failure.message)
    return outcome.result, cost
