"""The rates behind the capacity model of `docs/operations.md`, from real builds.

Those of `dedup`, `tally` and `select` come from `benchmarks.deduplicating`.
"""

import json
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.inputs import MB, as_parquet, resized
from benchmarks.measure import show
from benchmarks.simulated import take_calls
from benchmarks.slow_store import slow_down
from benchmarks.tools import TEXT, TOKENIZER, WEB_FILTERS
from cuvee.config.blend_file import load_blend
from cuvee.core.graph import stages_of
from cuvee.runners.costs import load_attempts
from cuvee.runners.subprocesses import StageRequest
from cuvee.runners.task import perform
from cuvee.spec.requests import Request
from cuvee.store.runs import open_run

SOURCES = 500


def run_tasks(folder: Path, case: str, **blend: Any) -> None:
    """Run an uncapped blend's tasks one after another in this process, and show what each cost."""
    path = folder / "blend.yaml"
    path.write_text(json.dumps({"tokenizer": str(TOKENIZER), **blend}))
    loaded = load_blend(path).blend
    request = Request(blend=str(path), store=str(folder / "store"))
    returned: dict[tuple[str, str | None], Any] = {("", None): request}
    calls: Counter[str] = Counter()
    for stage in stages_of(loaded):
        if stage.round:
            continue
        for name in [source.name for source in loaded.sources] if stage.per_source else [None]:
            given = returned.get((stage.input_from, name), returned.get((stage.input_from, None)))
            for task_ref in given if stage.mapped else [given]:
                task = StageRequest(stage.key, msgspec.to_builtins(task_ref), name, cpus=1)
                returned[stage.key, name] = perform(task)
        calls[stage.key] = take_calls(Path(os.environ["STORE_CALLS"]).parent)

    seconds: Counter[str] = Counter()
    for attempt in load_attempts(open_run(returned["resolve", None])):
        seconds[attempt.stage] += attempt.cost.cpu_seconds
    rows = [(key, f"{seconds[key]:.2f}", count) for key, count in calls.items()]
    show(case, ("Task", "CPU s", "Store calls"), rows)
    manifest = json.loads(Path(returned["publish", None].manifest).read_text())
    sources = manifest["sources"]
    print(sum(source["rows"]["read"] for source in sources), "rows read")
    print(sum(source["tokens"] for source in sources), "training tokens")
    print(sum(len(source["ledgers"]) for source in sources), "shard plans")
    for kept in ("parts", "shards", "ledgers"):
        size = sum(file.stat().st_size for file in (folder / "store" / kept).rglob("*.*"))
        print(f"{size / MB:.1f} MB in {kept}")


def web_text(folder: Path, size: int, curation: list[Any]) -> None:
    """Parquet through some steps, and near-deduplication."""
    folder.mkdir()
    data = as_parquet(resized(TEXT, size, folder))
    case = f"{size / MB:g} MB of text, with {len(curation)} filters"
    run_tasks(folder, case, curation=curation, dedup="near", sources=[{"path": str(data)}])


def many_shards(folder: Path) -> None:
    """Little text in very many sources and shards, which is what the last tasks grow with."""
    folder.mkdir()
    words = TEXT.read_text()[: 8 * MB].encode("ascii", "ignore").decode().split()
    rows = [" ".join(words[start : start + 50]) for start in range(0, len(words), 50)]
    sources = []
    for number in range(SOURCES):
        lines = [json.dumps({"text": text}) + "\n" for text in rows[number::SOURCES]]
        (folder / f"s{number}.jsonl").write_text("".join(lines))
        sources.append({"path": f"s{number}.jsonl"})
    outputs = {"megatron": {"shard_size": 5000}}
    run_tasks(folder, f"{SOURCES} sources", outputs=outputs, sources=sources)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ.update(STORE_DELAY="0", STORE_CALLS=str(scratch / "calls"))
        slow_down()
        # The first pays for the imports, and the second is the start-up to take from the next two.
        web_text(scratch / "first", MB // 2, WEB_FILTERS)
        web_text(scratch / "small", MB // 2, [])
        web_text(scratch / "plain", 100 * MB, [])
        web_text(scratch / "filtered", 100 * MB, WEB_FILTERS)
        many_shards(scratch / "many")


if __name__ == "__main__":
    main()
