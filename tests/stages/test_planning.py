"""Which batches get a `download` task."""

import gzip
import json
import shutil

import pytest

from cuvee.sources import cuts
from cuvee.spec.requests import Request
from cuvee.stages import plan
from cuvee.stages.download import download
from cuvee.stages.resolve import temporary_run
from tests.support.data import jsonl, text_rows

ROWS = text_rows(500)


@pytest.fixture(autouse=True)
def _many_batches(monkeypatch):
    monkeypatch.setattr(cuts, "PART_SIZE", 10_000)
    monkeypatch.setattr(plan, "BATCH_SIZE", 10_000)


def download_jobs(project):
    """How many jobs each `download` task would have."""
    with temporary_run(Request(blend=str(project.path), store=str(project.store))) as run:
        batches = plan.plan(run.task_ref_for(0))
        assert len(batches) > 5
        return [len(download(batch)) for batch in batches if batch.has_downloads]


def test_one_large_file_on_the_hub_is_one_download(hub, project):
    hub.commit("acme/web", {"a.jsonl": jsonl(ROWS)})
    project.blend({"hf_dataset": "acme/web", "files": "a.jsonl"})
    assert download_jobs(project) == [1]
    project.build()
    shutil.rmtree(project.store / "parts")
    assert download_jobs(project) == []


@pytest.mark.parametrize(
    ("name", "content", "jobs"),
    [
        ("plain.jsonl", jsonl(ROWS), []),
        ("packed.jsonl.gz", gzip.compress(jsonl(ROWS)), [1]),
        ("array.jsonl", json.dumps(ROWS), [1]),
    ],
    ids=["plain", "gzip", "array"],
)
def test_a_local_file_needs_one_only_to_be_converted(project, name, content, jobs):
    project.write(name, content)
    project.blend(name)
    assert download_jobs(project) == jobs
    assert project.build().texts() == [row["text"] for row in ROWS]
    shutil.rmtree(project.store / "parts")
    assert download_jobs(project) == []
