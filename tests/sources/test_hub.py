import gzip
import logging
import re

import pytest

from cuvee.core.errors import SourceError, TransientError
from cuvee.sources.locations.hub import client as hub_client
from cuvee.store import chunked, sealed
from tests.support.data import jsonl, parquet, text_rows
from tests.support.hub import Fault

TOKEN = "hf_" + "Secret" * 6
ROWS = text_rows(2000)
TEXTS = [row["text"] for row in ROWS]
CARD = """---
configs:
- config_name: code
  data_files:
  - {split: train, path: "code/train-*"}
  - {split: extra, path: "code/extra-*"}
- config_name: maths
  data_files: "maths/*"
---
"""


@pytest.fixture
def one_file(hub, project):
    hub.commit("acme/web", {"data/train.jsonl": jsonl(ROWS)})
    project.blend({"hf_dataset": "acme/web", "files": ["data/train.jsonl"]})


@pytest.fixture
def configs(hub):
    files = {f"code/train-{n:02d}.parquet": parquet([{"text": f"code {n}"}]) for n in range(12)}
    files["code/extra-0.parquet"] = parquet([{"text": "extra"}])
    # Arrow's type inference would refuse these rows.
    rows = [{"text": "maths 0", "meta": 1}, {"text": "maths 1", "meta": {"a": [2**70]}}]
    files["maths/a b.jsonl.gz"] = gzip.compress(jsonl(rows))
    return hub.commit("acme/mix", files | {"README.md": CARD})


def test_configs_splits_and_globs_across_pages(hub, project, configs):
    project.blend(
        {"hf_dataset": "acme/mix", "config": "code"},
        {"hf_dataset": "acme/mix", "config": "code", "split": "extra"},
        {"hf_dataset": "acme/mix", "config": "maths"},
        {"hf_dataset": "acme/mix", "files": ["code/train-1*", "maths"]},
    )
    built = project.build()
    assert [built.texts(source) for source in range(4)] == [
        [f"code {n}" for n in range(12)],
        ["extra"],
        ["maths 0", "maths 1"],
        ["code 10", "code 11", "maths 0", "maths 1"],
    ]
    assert {source["revision"] for source in built.sources} == {configs}
    assert not [request for request in hub.seen if "/main" in request.path]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ({"config": "math"}, "no config `math`\n\nhint: did you mean `maths`"),
        ({}, "needs a `config`\n\nhint: the configs are: code, maths"),
        ({"config": "code", "split": "test"}, "no split `test`\n\nhint: .*train, extra"),
        ({"files": ["code/extra-1.parquet"]}, "did you mean `code/extra-0.parquet`"),
        ({"files": ["*.csv"]}, "found no data files"),
        ({"config": "code", "revision": "v9"}, "no such revision"),
        ({"hf_dataset": "acme/gone"}, "acme/gone was not found.*\n\nhint: .*HF_TOKEN"),
    ],
)
def test_what_is_missing_is_named(project, configs, source, problem):
    project.blend({"hf_dataset": "acme/mix", **source})
    with pytest.raises(SourceError, match=problem):
        project.build()


def test_a_revision_is_obeyed_and_a_moved_dataset_followed(hub, project):
    old = hub.commit("acme/new-name", {"train.jsonl": jsonl([{"text": "old"}])})
    hub.commit("acme/new-name", {"train.jsonl": jsonl([{"text": "new"}])})
    hub.moved["acme/old-name"] = "acme/new-name"
    project.blend({"hf_dataset": "acme/old-name", "revision": old}, {"hf_dataset": "acme/old-name"})
    built = project.build()
    assert (built.texts(0), built.texts(1)) == (["old"], ["new"])


@pytest.mark.parametrize("source", [{}, {"files": "train.jsonl"}])
def test_a_gated_dataset(hub, project, monkeypatch, caplog, source):
    caplog.set_level(logging.DEBUG)
    hub.commit("acme/gated", {"train.jsonl": jsonl(ROWS), "README.md": "x"}, gated_for=TOKEN)
    project.blend({"hf_dataset": "acme/gated", **source})
    with pytest.raises(SourceError, match=r"no valid token.*\n\nhint: accept its terms at https"):
        project.build()
    monkeypatch.setenv("HF_TOKEN", "hf_another")
    with pytest.raises(SourceError, match="account has no access"):
        project.build()
    assert not (project.store / "runs").exists()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert project.build().texts() == TEXTS
    assert {request.authorization for request in hub.seen if "/cdn/" in request.path} == {None}
    stored = [path.read_bytes() for path in project.store.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data for data in [*stored, caplog.text.encode()])


def test_rate_limits_and_server_errors_are_waited_out(hub, project, one_file, monkeypatch):
    waits = []
    monkeypatch.setattr(hub_client.time, "sleep", waits.append)
    hub.faults += [
        Fault("GET /api/datasets/acme/web$", 429, headers={"RateLimit": '"api";r=0;t=40'}),
        Fault("/tree/", 503),
        Fault("HEAD .*/resolve/", 502),
        Fault("GET .*/resolve/", 429, headers={"Retry-After": "70"}),
        Fault("/cdn/", 500, times=3),
    ]
    assert project.build().texts() == TEXTS
    assert not any(fault.times for fault in hub.faults)
    assert [int(wait) for wait in waits if wait > 10] == [40, 70]


def test_a_hub_that_stays_down_is_worth_a_retry(hub, project, one_file):
    hub.faults.append(Fault("/cdn/", 503, times=99))
    with pytest.raises(TransientError, match=r"train\.jsonl: HTTP 503") as caught:
        project.build()
    assert "signature" not in str(caught.value)


def test_a_cut_download_goes_on_where_it_stopped(hub, project, one_file):
    hub.faults.append(Fault("GET /cdn/", "cut", times=3))
    assert project.build().texts() == TEXTS
    assert hub.data_bytes() == len(jsonl(ROWS))


def test_a_later_run_resumes_a_download(hub, project, one_file, monkeypatch):
    monkeypatch.setattr(chunked, "CHUNK_SIZE", sealed.PAGE_SIZE)
    hub.faults += [Fault("GET /cdn/", "cut"), Fault("GET /cdn/", 503, times=99)]
    with pytest.raises(TransientError):
        project.build()
    hub.faults.clear()
    hub.seen.clear()
    assert project.build().texts() == TEXTS
    assert hub.data_bytes() < 0.7 * len(jsonl(ROWS))


@pytest.mark.parametrize("rows", [ROWS, ROWS[:5]], ids=["sha256", "git-sha1"])
def test_downloads_are_checked_by_hash(hub, project, rows):
    hub.commit("acme/web", {"train.jsonl": jsonl(rows)})
    project.blend({"hf_dataset": "acme/web", "files": "train.jsonl"})
    hub.faults.append(Fault("GET /(cdn|datasets)/", "corrupt", times=99))
    with pytest.raises(SourceError, match="failed to match the hash"):
        project.build()
    hub.faults.clear()
    assert project.build().texts() == [row["text"] for row in rows]


@pytest.mark.parametrize(
    "fault", [Fault("GET /cdn/", "ignore_range", 99), Fault("GET /cdn/", 403, 1, after=1)]
)
def test_ranges_survive_an_odd_server(hub, project, one_file, fault):
    project.blend({"hf_dataset": "acme/web", "files": "data/train.jsonl", "max_samples": 200})
    expected = project.build("first").identity()
    hub.faults.append(fault)
    assert project.build("second").identity() == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_small_budget_costs_little_and_covers_the_file(hub, project, name):
    rows = [row for topic in range(4) for row in text_rows(18_000, seed=topic)]
    data = jsonl(rows) if name == "a.jsonl" else parquet(rows, row_group_size=300)
    hub.commit("acme/sorted", {name: data})
    project.blend({"hf_dataset": "acme/sorted"}, target_tokens=100_000)
    topics = {re.match(r"\d", text)[0] for text in project.build().texts()}
    assert topics == set("0123")
    assert hub.data_bytes() < 0.2 * len(data)


def test_a_sample_reuses_a_whole_download(hub, project, one_file):
    project.build()
    hub.seen.clear()
    project.blend({"hf_dataset": "acme/web", "files": ["data/train.jsonl"], "max_samples": 50})
    assert project.build().rows["read"] == 50
    assert hub.data_bytes() == 0
