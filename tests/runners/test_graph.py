"""The stages are declared once, and everything that lists them follows."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cuvee.core.graph import STAGES
from cuvee.spec.requests import Request
from cuvee.stages.resolve import resolve
from tests.support.data import text_rows


def test_the_declaration_is_one_that_the_runners_can_walk():
    keys = [stage.key for stage in STAGES]
    assert len(set(keys)) == len(keys)
    assert (keys[0], keys[-1]) == ("resolve", "publish")
    per_source = [stage for stage in STAGES if stage.per_source]
    assert per_source == STAGES[1 : len(per_source) + 1]
    for index, stage in enumerate(STAGES[1:], start=1):
        assert callable(stage.load())
        origin = STAGES[keys[:index].index(stage.input_from)]
        assert not origin.mapped
        assert stage.per_source or not origin.per_source


@pytest.mark.full
def test_a_new_stage_needs_only_its_entry(project):
    project.write("a.jsonl", text_rows(5, 0))
    project.write("b.jsonl", text_rows(5, 1))
    plain = project.write("plain.yaml", project.blend("a.jsonl").read_text())
    project.blend("a.jsonl", "b.jsonl", resources={"weigh": {"queue": "gpu"}})
    # Leaves the tokenizer's snapshot in the store, which saves the program seconds.
    resolve(Request(blend=str(plain), store=str(project.store)))
    program = Path(__file__).with_name("toy_stages.py")
    environment = os.environ | {"AIRFLOW_HOME": str(project.folder / "airflow")}
    command = [sys.executable, program, "found.json"]
    subprocess.run(command, cwd=project.folder, env=environment, check=True)
    found = json.loads((project.folder / "found.json").read_text())

    built = found["mix"]
    assert built["calls"] == ["weigh 0.0", "weigh 0.1", "weigh 1.0", "weigh 1.1", "tidy"]
    assert list(built["stages"])[2:7] == ["download", "weigh", "process", "tidy", "select"]
    assert built["stages"]["weigh"]["jobs"] == 4
    assert built["work"]["scored_rows"] == 20
    assert found["tasks"] == ["weigh 0.0", "weigh 0.1", "tidy"]

    dag = found["dags"]["cuvee_mix"]
    assert dag["00_a.weigh"] == [["00_a.download", "00_a.plan"], "none_failed", True, "gpu"]
    assert dag["00_a.process"] == [["00_a.plan", "00_a.weigh"], "none_failed", True, "default"]
    sources = ["00_a.plan", "00_a.process", "01_b.plan", "01_b.process"]
    assert dag["tidy"] == [[*sources, "resolve"], "none_failed", False, "default"]
    assert dag["round_1.plan"] == [["resolve", "tidy"], "all_success", False, "default"]

    # The last that is drawn of each bar.
    places = [found["bars"].rindex(name) for name in ("download", "weigh", "process")]
    assert places == sorted(places)

    assert found["plain"]["calls"] == []
    assert not {"weigh", "tidy"} & set(found["plain"]["stages"])
    assert not {"00_a.weigh", "tidy"} & set(found["dags"]["cuvee_plain"])
