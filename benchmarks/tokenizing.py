"""Cuvee beside ModelOpt and datatrove. `docs/performance.md` explains the method."""

import sys
import tempfile
from pathlib import Path

from benchmarks.inputs import MB, as_gzip, as_parquet, resized, short_rows
from benchmarks.measure import Pair, measure, median, show
from benchmarks.tools import CHAT, TEXT, TOOLS, Bench

REPEATS = 3
# A ratio of two differences is noisier than a rate.
SCALING_REPEATS = 5
HEADER = ("Tool", "Input", "Wall s", "MB per CPU-s", "Times ModelOpt", "Peak MiB")


def _row(tool: str, pair: Pair, peer: Pair, remark: str = "") -> tuple[object, ...]:
    return (
        tool,
        f"{pair.megabytes:,.0f} MB{remark}",
        f"{pair.large.wall_seconds:.1f}",
        f"{pair.cpu_rate:.1f}",
        f"{pair.cpu_rate / peer.cpu_rate:.1f}",
        f"{pair.large.peak_mib:,.0f}",
    )


def against_peers(bench: Bench, title: str, corpus: Path, peers: list[str], copies: int) -> None:
    """Every tool takes the whole corpus, and must write the same bytes."""
    small = resized(corpus, MB // 10, bench.scratch)
    repeated = resized(corpus, copies * corpus.stat().st_size, bench.scratch)
    pairs = {peer: bench.pair(peer, small, corpus) for peer in peers}
    pairs |= {
        tool: bench.pair(tool, small, corpus, repeats=REPEATS) for tool in ("drop-in", "build")
    }
    bench.require_same(*((tool, corpus) for tool in pairs))
    rows = [_row(tool, pair, pairs["ModelOpt"]) for tool, pair in pairs.items()]
    for tool in ("drop-in", "build", "floor"):
        pair = bench.pair(tool, small, repeated)
        rows.append(_row(tool, pair, pairs["ModelOpt"], f", the corpus {copies} times"))
    show(title, HEADER, rows)


def scaling(bench: Bench) -> None:
    small = resized(TEXT, MB // 10, bench.scratch)
    large = resized(TEXT, 10 * TEXT.stat().st_size, bench.scratch)
    rows = []
    for tool in ("drop-in", "build"):
        tenth = bench.pair(tool, small, TEXT, repeats=REPEATS)
        for count in range(1, SCALING_REPEATS + 1):
            one, two = (bench.pair(tool, small, large, workers, count) for workers in (1, 2))
        rows.append(
            (
                tool,
                f"{one.wall_after_start / two.wall_after_start:.2f}",
                f"{one.large.wall_seconds / two.large.wall_seconds:.2f}",
                f"{one.wall_after_start / tenth.wall_after_start:.1f}",
                f"{tenth.large.peak_mib:.0f} and {one.large.peak_mib:.0f}",
            )
        )
    header = ("Tool", "Two workers", "With start-up", "Time for ten times the input", "Peak MiB")
    show("Scaling", header, rows)


def formats(bench: Bench) -> None:
    small = resized(TEXT, MB // 10, bench.scratch)
    large = resized(TEXT, 5 * TEXT.stat().st_size, bench.scratch)
    start = bench.cost("drop-in", small, repeats=REPEATS)
    files = {"JSONL": large, "Parquet": as_parquet(large), "gzip": as_gzip(large)}
    size = large.stat().st_size / MB
    # In turns, so that a slow spell of the machine falls on all.
    for count in range(1, REPEATS + 1):
        costs = {name: bench.cost("drop-in", path, repeats=count) for name, path in files.items()}
    rates = {name: Pair(start, cost, size).cpu_rate for name, cost in costs.items()}
    bench.require_same(*(("drop-in", path) for path in files.values()))
    rows = [(name, f"{rate:.1f}", f"{rate / rates['JSONL']:.0%}") for name, rate in rates.items()]
    show("Formats", ("Format", "MB of JSONL per CPU-s", "Of the JSONL rate"), rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), TOOLS)
        for tool in TOOLS:
            bench.warm_up(tool, resized(TEXT, MB // 10, bench.scratch))
        against_peers(bench, "Text", TEXT, ["ModelOpt", "datatrove"], copies=10)
        against_peers(bench, "Chat", CHAT, ["ModelOpt"], copies=5)
        short = short_rows(resized(TEXT, 50 * MB, bench.scratch), bench.scratch)
        against_peers(bench, "Short rows", short, ["ModelOpt"], copies=5)
        scaling(bench)
        formats(bench)
        command = [Path(sys.executable).with_name("cuvee"), "--help"]
        cost = median(measure(command, bench.scratch / "log") for _ in range(9))
        print(f"\n`cuvee --help`: {cost.wall_seconds:.2f} s")


if __name__ == "__main__":
    main()
