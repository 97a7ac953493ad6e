"""All the real data, from the Hub's stand-in through one Celery slot and SeaweedFS to Megatron."""

import json
from collections import Counter
from contextlib import ExitStack

import numpy as np

from cuvee.runners.airflow.follow import follow, task_instances, trigger
from tests.support import cluster
from tests.support.compose import Stack
from tests.support.data import jsonl
from tests.support.hub import Hub
from tests.support.media import CAPTIONS, captions
from tests.support.megatron import as_blend, megatron_datasets
from tests.support.project import Published, reference

TOKEN = "hf_" + "NeverLogged" * 3
CHAT = {"content_field": "messages"}
SOURCES = [
    {"name": "web", "hf_dataset": "real/text", "files": "c4_demo.jsonl", "weight": 4},
    {"name": "wiki", "hf_dataset": "real/text", "files": "wiki_demo.txt", "weight": 2},
    {"name": "chat", "hf_dataset": "real/chat", "files": "*", **CHAT, "weight": 3},
    {"name": "maths", "hf_dataset": "real/gsm8k", "max_samples": 2000, **CHAT, "weight": 1},
    {"name": "photos", "hf_dataset": "real/images", **CAPTIONS, "weight": 1},
]


def test_real_data_reaches_megatron(real_data, fixtures, tmp_path, monkeypatch):
    with ExitStack() as cleanup:
        hub = Hub()
        cleanup.callback(hub.close)
        for name in ("text", "chat", "gsm8k", "images"):
            files = {path.name: path.read_bytes() for path in (real_data / name).iterdir()}
            hub.commit(f"real/{name}", files, gated_for=TOKEN if name == "chat" else None)
        stack = Stack(tmp_path, HF_ENDPOINT=hub.url, HF_TOKEN=TOKEN)
        cleanup.callback(stack.close)
        for name, value in stack.aws.items():
            monkeypatch.setenv(name, value)
        project = cluster.cluster_project(stack.blends, "real", fixtures / "tokenizers/qwen")
        project.blend(*SOURCES, outputs={"energon": {}})
        # Beside the Hub's sources, one that has nothing to download.
        cluster.cluster_project(stack.blends, "local", project.tokenizer).blend("a.jsonl")
        project.write("a.jsonl", jsonl([{"text": "One row."}]))
        stack.start_storage()
        stack.start_airflow()
        stack.start("worker.1", "--concurrency", "1")

        run, local_run = (trigger(stack.server, name, {}) for name in ("real", "local"))
        built = Published(follow(stack.server, run))
        assert {task["try_number"] for task in task_instances(stack.server, run)} <= {0, 1}
        assert stack.server.api.get("pools/default_pool")["slots"] > 256
        assert Published(follow(stack.server, local_run)).rows["kept"] == 1
        local_tasks = cluster.tasks_by_name(stack.server, local_run)
        states = [local_tasks[f"00_a.{name}"]["state"] for name in ("download", "process")]
        assert states == ["skipped", "success"]

        resolves = [request for request in hub.resolves() if "/real/gsm8k/" in request.path]
        sample = hub.repos["real/gsm8k"].commits[hub.repos["real/gsm8k"].head]["train.jsonl"]
        ranges = [request for request in hub.seen if sample.sha256 in request.path]
        print(f"the sample took {len(ranges)} ranges and {len(resolves)} resolves")
        assert len(ranges) > 50
        assert len(resolves) <= 12

        tokenizer = reference(project.tokenizer)
        pages = [json.loads(line)["text"] for line in (real_data / "text/c4_demo.jsonl").open()]
        eod = tokenizer.eos_token_id
        assert built.documents(0) == [[*tokenizer(page).input_ids, eod] for page in pages]
        assert [source["rows"]["read"] for source in built.sources[2:]] == [1350, 2000, 5]
        assert len(captions(built, 4)) == 5

        blend = as_blend(built.file("data_blend.txt").split())
        train, _, _ = megatron_datasets(built, tmp_path, [1000, 0, 0], blend=blend, split="1,0,0")
        samples = [train[index] for index in range(1000)]
        drawn = Counter(int(sample["dataset_id"]) for sample in samples)
        assert drawn == {0: 400, 1: 200, 2: 300, 3: 100}
        streams = [np.concatenate(built.arrays(n)).astype("<i8").tobytes() for n in range(4)]
        for sample in samples[:100]:
            # A sample may straddle two documents, but one of its ends lies within one.
            tokens, stream = sample["tokens"].numpy(), streams[int(sample["dataset_id"])]
            assert tokens[:8].tobytes() in stream or tokens[-8:].tobytes() in stream
