"""Times whole commands, workers and all, and takes start-up out of the result."""

import os
import resource
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import psutil

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    peak_mib: float
    """The largest resident size of any one process."""


@dataclass(frozen=True)
class Pair:
    """A tool on a small and a large input. The difference is its cost after start-up."""

    small: Cost
    large: Cost
    megabytes: float
    """How much larger the large input is."""

    @property
    def cpu_rate(self) -> float:
        return self.megabytes / (self.large.cpu_seconds - self.small.cpu_seconds)

    @property
    def wall_after_start(self) -> float:
        return self.large.wall_seconds - self.small.wall_seconds


def measure(command: Command, log: Path, stdin: bytes = b"", **environment: str) -> Cost:
    """Children that no one waits for are missing from `wait4`, so the tree is also sampled."""
    started, seconds, peak = time.monotonic(), dict[int, float](), 0
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        )
    with process.stdin:
        process.stdin.write(stdin)
    root, polls = psutil.Process(process.pid), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            for member in [root, *root.children(recursive=True)] if polls % 20 == 0 else ():
                times = member.cpu_times()
                seconds[member.pid] = times.user + times.system
                peak = max(peak, member.memory_info().rss)
        time.sleep(0.01)
        polls += 1
    _, status, usage = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{log.read_text()[-3000:]}")
    cpu = max(usage.ru_utime + usage.ru_stime, sum(seconds.values()))
    # A child starts with its parent's peak, so only a higher one is its own.
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        peak = max(peak, usage.ru_maxrss * 1024)
    return Cost(time.monotonic() - started, cpu, peak / 2**20)


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table, as the docs hold it."""
    lines = [header, ["---"] * len(header), *rows]
    print(
        f"\n{title}\n",
        *(f"| {' | '.join(map(str, line))} |" for line in lines),
        sep="\n",
        flush=True,
    )
