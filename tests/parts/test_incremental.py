"""What a change rebuilds, and that no change goes unnoticed."""

import json
import os
import shutil

import pytest

from cuvee.parts import build
from cuvee.sources import cuts
from cuvee.stages import plan
from tests.support import data
from tests.support.data import chat_rows, jsonl, parquet, text_rows

WEB = {"path": "web", "weight": 3}
CHAT = {"path": "chat.jsonl", "content_field": "messages", "weight": 1}


@pytest.fixture(autouse=True)
def tokenized(project, monkeypatch):
    """The parts that really went through the tokenizer, whatever a result reports."""
    monkeypatch.setattr(cuts, "PART_SIZE", 100_000)
    monkeypatch.setattr(cuts, "_SMALLEST_BLOCK", 2000)
    monkeypatch.setattr(plan, "_PROBE_SIZE", 5000)
    for n in range(2):
        project.write(f"web/{n}.jsonl", text_rows(1000, seed=n))
    project.write("chat.jsonl", chat_rows(500))
    parts, read_part = [], build.read_part
    monkeypatch.setattr(
        build, "read_part", lambda s, part, *more: parts.append(part) or read_part(s, part, *more)
    )
    return parts


@pytest.mark.parametrize(
    ("sources", "settings"),
    [
        ([WEB | {"weight": 9}, CHAT], {}),
        ([CHAT, WEB], {}),
        ([WEB | {"name": "renamed"}, CHAT], {}),
        ([WEB, CHAT], {"name": "second-blend"}),
    ],
    ids=["weights", "order", "name", "second blend"],
)
def test_these_tokenize_nothing_and_share_every_shard(project, tokenized, sources, settings):
    project.blend(WEB, CHAT)
    first, shards = project.build(), set(os.listdir(project.store / "shards"))
    assert first.result.parts.built == len(tokenized) > 2
    tokenized.clear()
    project.blend(*sources, **settings)
    assert [source.parts_to_build for source in project.plan()] == [0, 0]
    second = project.build()
    assert second.result.release != first.result.release
    assert (tokenized, second.result.parts.built) == ([], 0)
    assert second.result.parts.reused == first.result.parts.built
    assert set(os.listdir(project.store / "shards")) == shards


def test_a_budget_builds_only_what_no_earlier_one_did(project, tokenized):
    def parts_for(budget):
        tokenized.clear()
        project.blend(WEB, CHAT, target_tokens=budget, holdout={"valid": 0.2})
        assert project.build().result.parts.built == len(tokenized)
        return set(tokenized)

    first = parts_for(20_000)
    assert [parts_for(budget) for budget in (20_000, 19_999, 500)] == [set()] * 3
    larger = parts_for(90_000)
    assert larger
    assert not larger & first


@pytest.mark.parametrize("budget", [None, 40_000])
def test_an_added_file_builds_only_its_own_parts(project, tokenized, budget):
    project.blend(WEB, CHAT, target_tokens=budget)
    project.build()
    tokenized.clear()
    project.write("web/00.jsonl", text_rows(1000, seed=7))
    assert project.plan()[0].why_not_cached == ["00.jsonl added"]
    assert any(text.startswith("7.") for text in project.build().texts())
    assert {part.file.name for part in tokenized} == {"00.jsonl"}


@pytest.mark.parametrize("budget", [None, 5000])
def test_an_unchanged_hub_source_downloads_nothing(project, hub, budget):
    files = {
        "a.jsonl": jsonl(text_rows(3000)),
        "b.parquet": parquet(text_rows(6000), row_group_size=200),
    }
    hub.commit("acme/web", files)
    project.blend({"hf_dataset": "acme/web", "files": "*.*"}, target_tokens=budget)
    first = project.build()
    hub.commit("acme/web", {".gitattributes": "a commit that changes no data"})
    hub.seen.clear()
    again = project.build()
    assert (again.result.release, again.result.latest) == (first.result.release, "unchanged")
    assert hub.data_bytes() == 0


def edit_in_place(project):
    path = project.folder / "web/1.jsonl"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"river", b"rover", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)


def edit_tokenizer_config(project, old, new):
    path = project.folder / "tokenizer/tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text().replace(old, new))))


CHANGES = {
    "1.jsonl changed": edit_in_place,
    "the tokenizer": lambda p: data.save_tiny_tokenizer(p.folder / "tokenizer", ["harbours"] * 9),
    "the tokenizer or": lambda p: edit_tokenizer_config(p, '"<|eod|>"', '"<|end|>"'),
    "its chat template": lambda p: p.write("t.jinja", data.TEMPLATE.replace("role }}", "role }}:")),
    "`append_eod`": lambda p: p.blend(WEB | {"append_eod": False}, CHAT, chat_template="t.jinja"),
    "`max_sequence_length` changed from 256000 to 50": lambda p: p.blend(
        WEB | {"max_sequence_length": 50}, CHAT, chat_template="t.jinja"
    ),
}


@pytest.mark.parametrize("why", CHANGES)
@pytest.mark.full
def test_every_change_is_noticed_and_explained(project, why):
    project.tokenizer = str(shutil.copytree(project.tokenizer, project.folder / "tokenizer"))
    project.write("t.jinja", data.TEMPLATE)
    project.blend(WEB, CHAT, chat_template="t.jinja")
    before = project.build()
    CHANGES[why](project)
    changed_source = 1 if why == "its chat template" else 0
    assert why in " ".join(project.plan()[changed_source].why_not_cached)
    after = project.build()
    assert after.identity() == project.build("cold").identity()
    assert [after.documents(n) for n in (0, 1)] != [before.documents(n) for n in (0, 1)]


@pytest.mark.parametrize("budget", [None, 30_000])
def test_a_plan_estimates_well_and_builds_nothing(project, hub, budget):
    import gzip

    packed = gzip.compress(jsonl(text_rows(2000)))
    hub.commit("acme/web", {"train.jsonl.gz": packed})
    project.blend({"hf_dataset": "acme/web", "weight": 3}, CHAT, target_tokens=budget)
    web, chat = project.plan()
    assert not (project.store / "parts").exists()
    assert (web.bytes_to_fetch, chat.bytes_to_fetch, web.parts_cached) == (len(packed), 0, 0)
    built = project.build()
    for expected, source in zip((web, chat), built.sources, strict=True):
        assert expected.estimated_tokens == pytest.approx(source["tokens"], rel=0.05)
    assert web.parts_to_build + chat.parts_to_build == built.result.parts.built
    assert [(s.bytes_to_fetch, s.parts_to_build) for s in project.plan()] == [(0, 0), (0, 0)]


def test_a_plan_looks_past_a_small_first_row_group(project):
    rows = [row | {"stars": number} for number, row in enumerate(text_rows(60))]
    project.write("data.parquet", parquet(rows, row_group_size=5))
    project.blend("data.parquet", curation=[{"where": {"stars": {"min": 10}}}])
    (planned,) = project.plan()
    assert planned.estimated_tokens == pytest.approx(project.build().sources[0]["tokens"], abs=1)
