import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PARSE = """
import json, socket, sys
from airflow.dag_processing.dagbag import DagBag

def refuse(*arguments, **options):
    raise AssertionError("parsing used the network")

socket.socket.connect = socket.getaddrinfo = refuse
before = set(sys.modules)
bag = DagBag(sys.argv[1])
dags = {
    name: {
        "tasks": {task.task_id: [task.is_mapped, task.retries] for task in dag.tasks},
        "form": list(dag.params),
        "schedule": dag.schedule,
    }
    for name, dag in bag.dags.items()
}
imported = sorted({name.partition(".")[0] for name in set(sys.modules) - before})
with open(sys.argv[2], "w") as file:
    json.dump({"dags": dags, "errors": bag.import_errors, "imported": imported}, file)
"""


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsing")
    blends = shutil.copytree(ROOT / "include" / "blends", folder / "blends")
    source = "tokenizer: t\nsources: [{path: a, name: '<b>{{ 1 }}</b>'}]\n"
    (blends / "weekly.yml").write_text(source + "schedule: '@weekly'")
    (blends / "typo.yaml").write_text(source + "sed: 1")
    (blends / "never.yaml").write_text(source + "schedule: whenever")
    (blends / "z-twin.yaml").write_text(source + "name: weekly")
    environment = os.environ | {"AIRFLOW_HOME": str(folder), "CUVEE_BLENDS": str(blends)}
    command = [sys.executable, "-c", PARSE, ROOT / "dags", folder / "out.json"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return json.loads((folder / "out.json").read_text())


def test_broken_blends_are_reported_and_the_rest_have_dags(parsed):
    names = ["captions-and-speech", "chat-small", "llama-nemotron-reasoning"]
    names += ["nemotron-3-nano-1b", "web-small", "weekly"]
    assert sorted(parsed["dags"]) == [f"cuvee_{name}" for name in names]
    assert parsed["dags"]["cuvee_weekly"]["schedule"] == "@weekly"
    ((file, error),) = parsed["errors"].items()
    assert file.endswith("blend_errors.py")
    for problem in ("did you mean `seed`", "`whenever` is not valid", "both named `weekly`"):
        assert problem in error


def test_each_source_has_its_steps(parsed):
    dag = parsed["dags"]["cuvee_nemotron-3-nano-1b"]
    mapped = [name.rpartition(".")[2] for name, (is_mapped, _) in dag["tasks"].items() if is_mapped]
    assert sorted(mapped) == ["assemble", *["download"] * 13, *["process"] * 13, "structure"]
    assert "12_Nemotron-Agentic-v1-tool_calling.plan" in dag["tasks"]
    assert all(retries for _, retries in dag["tasks"].values())
    assert set(dag["form"]) >= {"target_tokens", "weights", "seed", "refresh"}


def test_parsing_imports_nothing_heavy(parsed):
    heavy = {"numpy", "pyarrow", "pandas", "boto3", "huggingface_hub", "datasets", "transformers"}
    assert "cuvee" in parsed["imported"]
    assert not (heavy | {"great_expectations", "fastokens"}) & set(parsed["imported"])
