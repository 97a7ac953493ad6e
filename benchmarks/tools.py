"""Runs each tool on a file, from a cold cache, with settings that give the same shard."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from benchmarks.measure import Command, Cost, Pair, measure, median

FIXTURES = Path(os.environ["CUVEE_FIXTURES"])
PEERS = Path(os.environ["CUVEE_PEERS"], "bin/python")
PEER_SCRIPTS = Path(__file__).parent / "peers"
TOKENIZER = FIXTURES / "tokenizers/tekken"
TEXT, CHAT = FIXTURES / "corpus/text.jsonl", FIXTURES / "corpus/chat.jsonl"
LARGE_CORPUS = Path(os.environ.get("CUVEE_LARGE_CORPUS") or FIXTURES / "large")
LARGE_TEXT, LARGE_CHAT = LARGE_CORPUS / "text.jsonl", LARGE_CORPUS / "chat.jsonl"
RELEASE = "969ba0d"


def released_code(scratch: Path, commit: str = RELEASE) -> Path:
    """The package as it was released, or at another commit of this repository's history."""
    archive = scratch / f"{commit}.tar"
    repository = Path(__file__).parents[1]
    command = ["git", "archive", "--output", archive, commit, "include"]
    subprocess.run(command, cwd=repository, check=True)
    shutil.unpack_archive(archive, scratch / commit)
    return scratch / commit / "include"


@cache
def keep_snapshot(tokenizer: str) -> None:
    """Have the machine take a tokenizer's snapshot now, or only the first run would pay for it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.jsonl").write_text('{"text": "a"}')
        blend = Path(folder, "blend.yaml")
        blend.write_text(json.dumps({"tokenizer": tokenizer, "sources": [{"path": "rows.jsonl"}]}))
        command = [sys.executable, "-m", "cuvee", "lock", blend, "--store", Path(folder, "store")]
        subprocess.run(command, check=True, capture_output=True)


def _is_chat(data: Path) -> bool:
    return data.name.startswith("chat")


def _script(python: Path | str, module: str, data: Path, folder: Path, workers: int) -> Command:
    chat = ["--json_keys", "messages", "--reasoning_content", "inline"]
    return [
        *(python, "-m", f"{module}.megatron_preprocess_data", "--jsonl_paths", data),
        *("--output_dir", folder, "--tokenizer", TOKENIZER, "--workers", str(workers)),
        # A blend's default. Without it these would keep the few longer texts whole.
        *("--max_sequence_length", "256000"),
        *(chat if _is_chat(data) else ["--append_eod"]),
    ]


def build_command(blend: dict, folder: Path, workers: int = 1, module: str = "cuvee") -> Command:
    path = folder / "blend.yaml"
    blend = {"tokenizer": str(TOKENIZER), **blend}
    if blend["tokenizer"]:
        keep_snapshot(blend["tokenizer"])
    path.write_text(json.dumps(blend))
    options = ["--store", folder / "store", "--workers", str(workers)]
    return [sys.executable, "-m", module, "build", path, *options]


def plain_blend(data: Path) -> dict:
    """A blend that only tokenizes a file of the corpus."""
    source = {"path": str(data), "content_field": "messages" if _is_chat(data) else "text"}
    return {"sources": [source]}


def _build(module: str, data: Path, folder: Path, workers: int) -> Command:
    return build_command(plain_blend(data), folder, workers, module)


def _datatrove(data: Path, folder: Path, workers: int) -> Command:
    return [PEERS, PEER_SCRIPTS / "datatrove_tokenize.py", data, TOKENIZER, folder]


def _datatrove_curating(job: str, data: Path, folder: Path, workers: int) -> Command:
    return [PEERS, PEER_SCRIPTS / "datatrove_curate.py", job, data, folder]


WEB_FILTERS = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
CURATING_TOOLS = {
    "datatrove filters": partial(_datatrove_curating, "filters"),
    "datatrove near": partial(_datatrove_curating, "near"),
}
TOOLS = {
    "drop-in": partial(_script, sys.executable, "cuvee.compat"),
    "build": partial(_build, "cuvee"),
    "floor": partial(_build, "benchmarks.without_tokenizer"),
    "ModelOpt": partial(_script, PEERS, "modelopt.torch.utils.plugins"),
    "datatrove": _datatrove,
}


def shard_hashes(folder: Path) -> list[str]:
    """The SHA-256 of every `.bin` and `.idx` below a folder, whatever their names."""
    indexes = folder.rglob("*.idx")
    files = [path for index in indexes for path in (index.with_suffix(".bin"), index)]
    return sorted(hashlib.file_digest(path.open("rb"), "sha256").hexdigest() for path in files)


@dataclass
class Bench:
    """Remembers each run, and a summary of what it wrote."""

    scratch: Path
    tools: dict[str, Callable[[Path, Path, int], Command]]
    summary: Callable[[Path], object] = shard_hashes
    costs: dict[tuple[str, Path, int], list[Cost]] = field(default_factory=dict)
    outputs: dict[tuple[str, Path], object] = field(default_factory=dict)

    def cost(self, tool: str, data: Path, workers: int = 1, repeats: int = 1) -> Cost:
        costs = self.costs.setdefault((tool, data, workers), [])
        while len(costs) < repeats:
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                command = self.tools[tool](data, Path(folder), workers)
                # Threads would spread a peer's work over cores without making it any cheaper.
                costs.append(measure(command, self.scratch / "log", RAYON_NUM_THREADS="1"))
                self.outputs[tool, data] = self.summary(Path(folder))
            print(f"{tool}, {data.name}, {workers}: {costs[-1]}", file=sys.stderr)
        return median(costs)

    def warm_up(self, tool: str, data: Path) -> None:
        """A tool's first run also compiles its imports, which would pass for start-up."""
        self.cost(tool, data)
        del self.costs[tool, data, 1]

    def pair(self, tool: str, small: Path, large: Path, workers: int = 1, repeats: int = 1) -> Pair:
        # In turns, so that a slow spell of the machine falls on both.
        for count in range(1, repeats + 1):
            costs = [self.cost(tool, data, workers, count) for data in (small, large)]
        return Pair(*costs, (large.stat().st_size - small.stat().st_size) / 1e6)

    def require_same(self, *runs: tuple[str, Path]) -> None:
        found = [self.outputs[run] for run in runs]
        if not found[0] or any(one != found[0] for one in found):
            raise SystemExit(f"the outputs differ: {runs}")
