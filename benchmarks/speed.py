"""Today's builds beside Cuvee 0.1.0 and the peers, on the large corpus, which has no repeats.

It stops unless all of them write the same shards. `docs/performance.md` explains the method.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks.inputs import MB, resized
from benchmarks.measure import Cost, measure, median, show
from benchmarks.tools import (
    LARGE_CHAT,
    LARGE_TEXT,
    TOKENIZER,
    TOOLS,
    Bench,
    build_command,
    plain_blend,
    released_code,
    shard_hashes,
)

K = TypeVar("K", bound=Hashable)
THEN, NOW = "Cuvee 0.1.0", "Today"
APART = "Today, as two separate builds of half the size"
ROWS = ("text", "chat", "workers", "clock")
PEERS = ("ModelOpt", "datatrove")
_AFTER_START = Path(__file__).with_name("after_start.py")
_IMPORT = "import os, great_expectations; os._exit(0)"


class Comparison:
    """The two versions' builds. Each is into an empty store, and must give the same shards."""

    def __init__(self, scratch: Path, repeats: int, peers: list[str], sample_size: int) -> None:
        self.scratch, self.repeats = scratch, repeats
        self.peers, self.sample_size = peers, sample_size
        self.bench = Bench(scratch, TOOLS)
        self._code = {THEN: released_code(scratch), NOW: Path(__file__).parents[1] / "include"}
        self._shards: dict[Path, object] = {}

    def in_turns(self, runs: dict[K, Callable[[], Cost]]) -> dict[K, Cost]:
        """The median of each run. They take turns, so that a slow spell falls on all."""
        costs: dict[K, list[Cost]] = {name: [] for name in runs}
        for _ in range(self.repeats):
            for name, run in runs.items():
                costs[name].append(run())
                print(f"{name}: {costs[name][-1]}", file=sys.stderr)
        return {name: median(own) for name, own in costs.items()}

    def whole(self, version: str, data: Path, workers: int, is_new_machine: bool = False) -> Cost:
        """The cost of the whole command. A new machine has no snapshot of the tokenizer yet."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)
            environment = {"PYTHONPATH": str(self._code[version])}
            if is_new_machine:
                environment["CUVEE_CACHE"] = str(folder / "cache")
            command = build_command(plain_blend(data), folder, workers)
            cost = measure(command, folder / "log", **environment)
            self.require_same(data, shard_hashes(folder), version)
        return cost

    def after_start(self, version: str, data: Path, workers: int) -> Cost:
        """The cost of a build in a process that has already built 0.1 MB."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)
            blends = []
            for size, path in (("small", resized(data, MB // 10, self.scratch)), ("large", data)):
                blends.append(folder / f"{size}.yaml")
                blends[-1].write_text(json.dumps({"tokenizer": str(TOKENIZER)} | plain_blend(path)))
            result, store = folder / "cost.json", folder / "store"
            command = [sys.executable, "-P", _AFTER_START, result, *blends]
            command += ["--store", store, "--workers", str(workers)]
            whole = measure(command, folder / "log", PYTHONPATH=str(self._code[version]))
            self.require_same(data, shard_hashes(store), version, "after 0.1 MB")
            return Cost(*json.loads(result.read_text()), peak_mib=whole.peak_mib)

    def halves_apart(self, data: Path) -> Cost:
        """The slower of two builds of half the size that run at once, each on one worker.

        They share nothing but the machine, so this shows what its second core is worth.
        """
        half = resized(data, data.stat().st_size // 2, self.scratch)
        with ThreadPoolExecutor(2) as threads:
            builds = [threads.submit(self.after_start, NOW, half, 1) for _ in range(2)]
        return max((build.result() for build in builds), key=lambda cost: cost.wall_seconds)

    def peer_rates(self, corpus: Path, peers: Iterable[str]) -> dict[str, float]:
        """Each peer's MB per CPU-second on the corpus's beginning, which is an even sample."""
        small = resized(corpus, MB // 10, self.scratch)
        sample = resized(corpus, self.sample_size, self.scratch)
        rates = {peer: self.bench.pair(peer, small, sample).cpu_rate for peer in peers}
        if rates:
            self.whole(NOW, sample, workers=2)
        for peer in rates:
            self.require_same(sample, self.bench.outputs[peer, sample], peer)
        return rates

    def require_same(self, data: Path, shards: object, tool: str, remark: str = "") -> None:
        key = data.with_name(data.name + remark)
        if not shards or self._shards.setdefault(key, shards) != shards:
            raise SystemExit(f"{tool} wrote other shards for {data.name} than the run before")


def show_rates(title: str, corpus: Path, builds: dict[str, Cost], peers: dict[str, float]) -> None:
    megabytes = corpus.stat().st_size / MB
    rates = peers | {version: megabytes / cost.cpu_seconds for version, cost in builds.items()}
    rows = [(tool, f"{rate:.1f}", f"{rates[NOW] / rate:.2f}") for tool, rate in rates.items()]
    header = ("Tool", "MB per CPU-s", "Today's is this many times")
    show(f"{title}, {megabytes:,.0f} MB, after start-up", header, rows)


def text(comparison: Comparison, rows: list[str]) -> None:
    """The rows `text` and `workers`, which share their builds on one worker."""
    counts = (1, 2) if "workers" in rows else (1,)
    runs = {
        (version, workers): partial(comparison.after_start, version, LARGE_TEXT, workers)
        for workers in counts
        for version in (THEN, NOW)
    }
    if "workers" in rows:
        runs[APART, 2] = partial(comparison.halves_apart, LARGE_TEXT)
    costs = comparison.in_turns(runs)
    if "text" in rows:
        builds = {version: costs[version, 1] for version in (THEN, NOW)}
        show_rates("Text", LARGE_TEXT, builds, comparison.peer_rates(LARGE_TEXT, comparison.peers))
    if "workers" in rows:
        lines = []
        # The two halves are held against the same whole build on one worker.
        costs[APART, 1] = costs[NOW, 1]
        for version in (THEN, NOW, APART):
            one, two = (costs[version, workers].wall_seconds for workers in counts)
            lines.append((version, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"))
        header = ("Tool", "Wall s on one", "On two", "Ratio")
        show("Two workers against one, on the text, after start-up", header, lines)


def chat(comparison: Comparison) -> None:
    builds = comparison.in_turns(
        {one: partial(comparison.after_start, one, LARGE_CHAT, 1) for one in (THEN, NOW)}
    )
    # datatrove renders no conversations.
    peers = [peer for peer in comparison.peers if peer != "datatrove"]
    show_rates("Chat", LARGE_CHAT, builds, comparison.peer_rates(LARGE_CHAT, peers))


def clock(comparison: Comparison) -> None:
    data, log = resized(LARGE_TEXT, 100 * MB, comparison.scratch), comparison.scratch / "log"
    importing = [sys.executable, "-c", _IMPORT]
    costs = comparison.in_turns(
        {
            THEN: partial(comparison.whole, THEN, data, 2),
            "Today, the first build on a machine": partial(comparison.whole, NOW, data, 2, True),
            NOW: partial(comparison.whole, NOW, data, 2),
            "Only importing Great Expectations": partial(
                measure, importing, log, GX_ANALYTICS_ENABLED="false"
            ),
        }
    )
    for peer in comparison.peers:
        costs[peer] = comparison.bench.cost(peer, data, workers=2)
        comparison.require_same(data, comparison.bench.outputs[peer, data], peer)
    then = costs[THEN].wall_seconds
    rows = [
        (
            tool,
            f"{cost.wall_seconds:.1f}",
            f"{cost.cpu_seconds:.1f}",
            f"{then / cost.wall_seconds:.2f}",
            f"{cost.peak_mib:,.0f}",
        )
        for tool, cost in costs.items()
    ]
    header = ("Tool", "Wall s", "CPU s", "Times as fast as 0.1.0", "Peak MiB")
    show("100 MB into an empty store, on two cores", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--repeats", type=int, default=3, help="of Cuvee's builds; peers run once")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="or none")
    parser.add_argument("--sample", type=int, default=50, help="the MB that give a peer's rate")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(Path(scratch), options.repeats, options.peers, options.sample * MB)
        # A first run also compiles its imports, and reads them from the disk.
        small = resized(LARGE_TEXT, MB // 10, comparison.scratch)
        comparison.whole(THEN, small, workers=1)
        for peer in options.peers:
            comparison.bench.warm_up(peer, small)
        if {"text", "workers"} & set(options.rows):
            text(comparison, options.rows)
        if "chat" in options.rows:
            chat(comparison)
        if "clock" in options.rows:
            clock(comparison)


if __name__ == "__main__":
    main()
