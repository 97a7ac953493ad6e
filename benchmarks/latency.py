"""Whole commands on a store that takes 50 ms a call, beside Cuvee 0.1.0.

See `docs/performance.md`. Each version builds the same history into a store of its own.
"""

import json
import os
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.changing import released_code
from benchmarks.measure import measure, show
from benchmarks.tools import TOKENIZER

DELAY_SECONDS = 0.05
SOURCES = 100
RELEASES = 20
ROWS = 50
WORKERS = "2"
REPOSITORY = Path(__file__).parents[1]

# Builds a release for each weight of the first source, in one process to save its start-ups.
HISTORY = """
import json, sys
from pathlib import Path
from cuvee.runners.local import Request, build

path, store, count = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
blend = json.loads(path.read_text())
for weight in range(1, count + 1):
    blend["sources"][0]["weight"] = weight
    path.write_text(json.dumps(blend))
    build(Request(blend=str(path), store=store), 1)
"""


@dataclass(frozen=True)
class Version:
    """One version's code, and the folder that has its blend and its store."""

    code: Path
    folder: Path

    @property
    def blend(self) -> Path:
        return self.folder / "mix.yaml"

    def build_history(self, files: list[Path]) -> None:
        self.folder.mkdir()
        sources = [{"path": str(file), "weight": 1} for file in files]
        self.blend.write_text(json.dumps({"tokenizer": str(TOKENIZER), "sources": sources}))
        command = [sys.executable, "-c", HISTORY, self.blend, self.folder / "store", str(RELEASES)]
        measure(command, self.folder / "log", PYTHONPATH=str(self.code))

    def run(self, arguments: list[str]) -> tuple[float, int]:
        """The seconds that a command takes on the slow store, and its calls to it."""
        calls = self.folder / "calls"
        calls.write_bytes(b"")
        arguments = [str(self.blend) if word == "BLEND" else word for word in arguments]
        command = [sys.executable, "-m", "benchmarks.slow_store", *arguments]
        cost = measure(
            [*command, "--store", self.folder / "store"],
            self.folder / "log",
            PYTHONPATH=f"{self.code}{os.pathsep}{REPOSITORY}",
            STORE_DELAY=str(DELAY_SECONDS),
            STORE_CALLS=str(calls),
        )
        return cost.wall_seconds, calls.stat().st_size


def write_sources(folder: Path) -> list[Path]:
    """A small file for each source, so that a command's time is mostly its waits."""
    rng = random.Random(0)
    files = [folder / f"source{number}.jsonl" for number in range(SOURCES)]
    for file in files:
        with file.open("w") as output:
            for _ in range(ROWS):
                words = [f"word{rng.randrange(10_000)}" for _ in range(30)]
                output.write(json.dumps({"text": " ".join(words)}) + "\n")
    return files


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = write_sources(scratch)
        text = json.loads(files[-1].read_text().splitlines()[0])["text"]
        commands = {
            "`build`, with nothing to do": ["build", "BLEND", "--workers", WORKERS],
            "`trace --text`": ["trace", "--text", text],
            "`trace --file --line`": ["trace", "--file", files[-1].name, "--line", "1"],
            "`verify`": ["verify", "mix", "--workers", WORKERS],
            "`gc --keep 2 --delete`": ["gc", "--keep", "2", "--delete"],
        }
        versions = [
            Version(released_code(scratch), scratch / "then"),
            Version(REPOSITORY / "include", scratch / "now"),
        ]
        for version in versions:
            version.build_history(files)
        rows = []
        for title, arguments in commands.items():
            row = [title]
            for version in versions:
                seconds, calls = version.run(arguments)
                row += [f"{seconds:.1f}", f"{calls:,}"]
            print(row, file=sys.stderr)
            rows.append(row)
    header = ("Command", "0.1.0's seconds", "Its calls", "Today's seconds", "Its calls")
    show(f"{SOURCES} sources and {RELEASES} releases, at 50 ms a store call", header, rows)


if __name__ == "__main__":
    main()
