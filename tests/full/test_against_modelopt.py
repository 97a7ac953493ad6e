"""The drop-ins beside ModelOpt itself, on clean input: the same names and the same bytes."""

import gzip
import json
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from cuvee.compat.megatron_preprocess_data import megatron_preprocess_data
from cuvee.compat.prepare_megatron_data_blend import prepare_megatron_data_blend
from tests.support.data import jsonl, parquet, save_tiny_tokenizer

# One process for all the cases, because ModelOpt takes a quarter of a minute to import.
MODELOPT = """
import json, os, pathlib, sys
import datasets
datasets.config.USE_PARQUET_EXPORT = False  # Or it asks a host other than the loopback Hub.
from modelopt.torch.utils.plugins.megatron_preprocess_data import megatron_preprocess_data
from modelopt.torch.utils.plugins.prepare_megatron_data_blend import prepare_megatron_data_blend
os.cpu_count = lambda: 1
results = [megatron_preprocess_data(**case) for case in json.loads(sys.argv[1])]
prepare_megatron_data_blend(pathlib.Path("../mix.yaml"))
pathlib.Path("../prefixes.json").write_text(json.dumps(results))
"""
TEXT = {"jsonl_paths": ["../text/a.jsonl"]}
CHAT = {"jsonl_paths": "../chat.jsonl", "json_keys": "messages"}
CASES = [
    TEXT,
    {"input_dir": "../text", "append_eod": True, "strip_newlines": True, "log_interval": 7},
    TEXT | {"json_keys": ["text", "title"], "max_sequence_length": 100, "append_eod": True},
    {"hf_dataset": "acme/web", "append_eod": True},
    {"hf_dataset": "acme/web", "hf_name": "default", "hf_split": "test", "hf_streaming": True},
    CHAT,
    CHAT | {"reasoning_content": "inline", "append_eod": True, "strip_newlines": True},
    CHAT | {"reasoning_content": "native"},
    CHAT | {"reasoning_content": "inline", "max_sequence_length": 300},
]
# For production-sized tokenizers, which ModelOpt takes seconds to load for every case.
MAIN_CASES = [CASES[1], CASES[6], CASES[7]]


def outputs(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    kept = (path for path in paths if not {".cuvee", "raw"} & set(path.relative_to(folder).parts))
    return {str(path.relative_to(folder)): path.read_bytes() for path in kept}


@pytest.mark.long
def test_every_flag_gives_modelopts_bytes(project, hub, fixtures, peers, monkeypatch):
    without_bos = save_tiny_tokenizer(project.folder / "no-bos", adds_bos=False)
    plan = dict.fromkeys([project.tokenizer, without_bos], CASES)
    plan |= {fixtures / "tokenizers" / name: MAIN_CASES for name in ("llama3", "qwen", "tekken")}
    project.tokenizer = str(fixtures / "tokenizers/tekken")
    texts, chats = (
        [json.loads(line) for line in islice((fixtures / f"corpus/{name}.jsonl").open(), 90)]
        for name in ("text", "chat")
    )
    texts = [row | {"title": f"Page {n}"} for n, row in enumerate(texts)]
    turns = [turn for row in chats[::2] for turn in row["messages"]]
    for call in (call for turn in turns for call in turn.get("tool_calls", [])):
        # Nemotron's template cannot take strings, so under `native` both tools skip the row.
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    project.write("text/a.jsonl", texts[:60])
    project.write("text/b.v2.jsonl.gz", gzip.compress(jsonl(texts[60:])))
    project.write("chat.jsonl", chats)
    shards = {
        "train-00000-of-00002": texts[:30],
        "train-00001-of-00002": texts[30:60],
        "test-00000-of-00001": texts[60:],
    }
    hub.commit("acme/web", {f"data/{name}.parquet": parquet(rows) for name, rows in shards.items()})
    hub.commit("acme/chat", {"data/all.jsonl": jsonl(chats)})
    project.blend(
        {"hf_dataset": "acme/web", "split": "train", "content_field": "text", "weight": 17 / 3},
        {
            "hf_dataset": "acme/chat",
            "files": ["data/all.jsonl"],
            "content_field": "messages",
            "weight": 5,
        },
        output_dir="blend",
    )
    cases = [
        case | {"tokenizer_name_or_path": str(name), "output_dir": f"out/{Path(name).name}/{n}"}
        for name, its_cases in plan.items()
        for n, case in enumerate(its_cases)
    ]
    ours, theirs = project.folder / "ours", project.folder / "theirs"
    ours.mkdir()
    theirs.mkdir()

    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    done = subprocess.run(
        [peers, "-c", MODELOPT, json.dumps(cases)], cwd=theirs, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    monkeypatch.chdir(ours)
    prefixes = [megatron_preprocess_data(**case, workers=2, max_bad_fraction=0.2) for case in cases]
    prepare_megatron_data_blend(Path("../mix.yaml"))

    assert prefixes == json.loads((project.folder / "prefixes.json").read_text())
    found, expected = outputs(ours), outputs(theirs)
    assert (found.keys(), len(found)) == (expected.keys(), 78)
    assert [name for name in expected if found[name] != expected[name]] == []
