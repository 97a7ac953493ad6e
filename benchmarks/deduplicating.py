"""`dedup`, `tally` and `select` on made-up signatures. `docs/performance.md` has the method."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from benchmarks.measure import show
from benchmarks.simulated import as_a_task, simulate_facts, simulated_run, take_calls
from cuvee.core.graph import stages_of
from cuvee.core.shuffling import mixed
from cuvee.runners.costs import load_attempts
from cuvee.stages.dedup import lay_out
from cuvee.stages.plan import plan
from cuvee.store.runs import Run

ROWS_PER_PART = 20_000
BANDS = 14
TOKENS_PER_ROW = 1000


@dataclass(frozen=True)
class Case:
    documents: int
    sources: int
    budget_share: float | None = None
    """Of all the tokens. Without it, every source is read in full."""
    is_one_job: bool = False
    """Whether each kind of job has all the work, and spills as those of a very large blend do."""


CASES = {
    "4M in 1": Case(4_000_000, 1),
    "4M in 100": Case(4_000_000, 100),
    "4M in one job": Case(4_000_000, 100, is_one_job=True),
    "40M in 100": Case(40_000_000, 100),
    "8M in 10, capped": Case(8_000_000, 10, budget_share=0.5),
}


def sign(documents: NDArray[np.int64]) -> dict[str, NDArray[np.uint64]]:
    """Three in ten documents share about half of their bands with a random earlier one."""
    own = documents.astype(np.uint64)
    draws = mixed(own)
    is_copy = draws % 10 < 3
    original = mixed(draws) % np.maximum(own, 1)
    bands = {}
    for band in range(BANDS):
        is_shared = is_copy & ((draws >> (20 + band)) % 2 == 1)
        bands[f"band{band}"] = mixed(np.where(is_shared, original, own) * BANDS + band)
    return bands


def prepared(case: Case, scratch: Path) -> Run:
    """A run whose parts are all ready and planned."""
    data = scratch / "one.jsonl"
    data.write_text('{"text": "Stands for a part."}\n')
    settings: dict[str, Any] = {"dedup": "near", "holdout": {"valid": 0.001}}
    if case.budget_share:
        settings["target_tokens"] = int(case.budget_share * case.documents * TOKENS_PER_ROW)
    files = case.documents // ROWS_PER_PART // case.sources
    run = simulated_run(scratch / "blend", data, files, case.sources, **settings)
    simulate_facts(run, ROWS_PER_PART, sign)
    for source in range(case.sources):
        assert plan(run.task_ref_for(source)) == []
    if case.is_one_job:
        # The task finds this pass laid out already.
        with patch("cuvee.selection.dedup.matching._MOST_JOBS", 1):
            lay_out(run.task_ref)
    return run


def run_case(name: str, scratch: Path) -> list[tuple[object, ...]]:
    """Run each task from `dedup` to `select` in a process of its own, and describe its stage."""
    run = prepared(CASES[name], scratch)
    returned: dict[str, Any] = {"resolve": run.task_ref}
    peaks, calls = {}, {}
    for stage in stages_of(run.blend):
        is_first_round = stage.key == "round_1_plan"
        is_measured = stage.name in ("dedup", "tally", "select") and not stage.round
        if not (is_measured or is_first_round):
            continue
        given = returned[stage.input_from]
        task_refs = given if stage.mapped else [given]
        outcomes = [as_a_task(stage.key, task_ref, scratch) for task_ref in task_refs]
        returned[stage.key] = outcomes[0][0]
        peaks[stage.key] = max(cost.peak_mib for _, cost in outcomes)
        calls[stage.key] = take_calls(scratch)
        if is_first_round and returned[stage.key] is not None:
            raise SystemExit("a source fell short, so the case measures too little")

    rows, attempts = [], load_attempts(run)
    for key, peak in peaks.items():
        costs = [attempt.cost for attempt in attempts if attempt.stage == key]
        seconds = sum(cost.cpu_seconds for cost in costs)
        jobs = sum(cost.jobs for cost in costs)
        largest = max(cost.largest_job_cpu_seconds for cost in costs) if jobs else seconds
        rows.append((key, f"{seconds:.2f}", jobs or 1, f"{largest:.2f}", calls[key], round(peak)))
    total = sum(attempt.cost.cpu_seconds for attempt in attempts)
    return [*rows, ("all", f"{total:.2f}", "", "", sum(calls.values()), round(max(peaks.values())))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append", help="run only these cases")
    for name in parser.parse_args().only or CASES:
        with tempfile.TemporaryDirectory() as folder:
            rows = run_case(name, Path(folder))
        show(name, ("Task", "CPU s", "Jobs", "The largest", "Store calls", "Peak MiB"), rows)


if __name__ == "__main__":
    main()
