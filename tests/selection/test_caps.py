import json
import shutil

import pytest

from cuvee.sources import cuts
from cuvee.stages import plan
from tests.support.data import chat_rows, jsonl, text_rows
from tests.support.project import Project

HOLDOUT = {"valid": 0.1, "test": 0.05}


@pytest.fixture(autouse=True)
def _data(project, monkeypatch):
    monkeypatch.setattr(cuts, "PART_SIZE", 100_000)
    monkeypatch.setattr(cuts, "_SMALLEST_BLOCK", 2000)
    monkeypatch.setattr(plan, "_PROBE_SIZE", 5000)
    for n in range(3):
        project.write(f"web/{n}.jsonl", text_rows(1000, seed=n))
    project.write("chat.jsonl", chat_rows(600))


def both(project, **settings):
    chat = {"path": "chat.jsonl", "content_field": "messages", "weight": 1}
    project.blend({"path": "web", "weight": 3}, chat, **settings)


def test_each_source_stops_at_the_first_document_that_meets_its_budget(project):
    both(project, target_tokens=20_000, holdout=HOLDOUT)
    built = project.build()
    for source, budget in enumerate([15_000, 5000]):
        lengths = [len(document) for document in built.documents(source)]
        assert sum(lengths[:-1]) < budget <= sum(lengths) == built.sources[source]["tokens"]
        assert built.ledger(source)[-1]["split"] == "train"
    assert {text[0] for text in built.texts()} == set("012")


@pytest.mark.parametrize("budget", [None, 40_000])
def test_workers_and_places_change_nothing(project, budget, tmp_path_factory):
    both(
        project, target_tokens=budget, holdout=HOLDOUT, outputs={"megatron": {"shard_size": "50KB"}}
    )
    elsewhere = Project(tmp_path_factory.mktemp("elsewhere") / "copy", project.tokenizer)
    shutil.copytree(project.folder, elsewhere.folder)
    one, two = project.build(workers=1), elsewhere.build(workers=2)
    assert one.manifest == two.manifest
    assert str(project.store) not in one.file("manifest.json")


def test_a_small_budget_is_the_same_cold_and_warm_and_is_a_prefix(project):
    with (project.folder / "web/0.jsonl").open("ab") as file:
        file.write(b"not json\n" * 9)
    both(project, target_tokens=100_000, holdout=HOLDOUT)
    large = project.build()
    both(project, target_tokens=3000, holdout=HOLDOUT)
    warm, cold = project.build(), project.build("cold")
    assert (warm.manifest, warm.file("rejected.json")) == (
        cold.manifest,
        cold.file("rejected.json"),
    )
    assert warm.result.parts.built == 0
    assert large.documents()[: len(warm.documents())] == warm.documents()


def test_select_makes_up_for_a_low_estimate(project, monkeypatch):
    both(project, target_tokens=60_000)
    expected = project.build("a").identity()
    monkeypatch.setattr(plan, "_MARGIN", 0.01)
    assert project.build("b").identity() == expected


def test_the_seed_picks_the_sample(project):
    samples = []
    for seed in (1, 2):
        both(project, target_tokens=5000, seed=seed)
        samples.append(set(project.build().texts()))
    assert len(samples[0] & samples[1]) < len(samples[0]) / 2


def test_max_samples_counts_rows_read(project):
    rows = [{"text": row["text"] if n % 2 else ""} for n, row in enumerate(text_rows(900))]
    rows = project.build_file(rows, max_samples=101).rows
    assert rows["read"] == 101 == rows["kept"] + rows["dropped"]["empty"]
    assert 35 < rows["kept"] < 65


def test_holdout_goes_by_content_alone(project):
    shutil.copy(project.folder / "web/0.jsonl", project.folder / "web/copy.jsonl")
    both(project, holdout=HOLDOUT)
    built = project.build()
    train, valid, test = (built.texts(0, split) for split in ("train", "valid", "test"))
    assert len(train + valid + test) == built.rows["kept"] == 4000
    assert (0.08 < len(valid) / 4000 < 0.12, 0.035 < len(test) / 4000 < 0.065) == (True, True)
    assert not set(train) & set(valid + test)
    assert not set(valid) & set(test)
    both(project, holdout={"valid": 0.2, "test": 0.05}, seed=7, target_tokens="1B")
    regrown = project.build()
    assert set(valid) < set(regrown.texts(0, "valid"))
    assert set(test) == set(regrown.texts(0, "test"))


def test_an_empty_split_lists_no_shard(project):
    built = project.build_file(text_rows(200), blend={"holdout": {"valid": 0.2, "test": 1e-9}})
    assert [shard["split"] for shard in built.sources[0]["shards"]] == ["train", "valid"]
    assert json.loads(built.file("per_split.json"))["test"] is None
    assert "has no document in `test`" in " ".join(built.result.warnings)


def test_shards_divide_their_sources_weight_by_tokens(project):
    both(project)
    whole = project.build()
    both(project, outputs={"megatron": {"shard_size": "64KiB"}})
    built = project.build()
    assert built.documents() == whole.documents()
    shards = built.sources[0]["shards"]
    assert len(shards) > 3
    assert all(0.25 <= 2 * shard["tokens"] / 2**16 <= 1.26 for shard in shards)
    weights = {p: float(w) for w, p in map(str.split, built.file("data_blend.txt").splitlines())}
    for shard in shards:
        expected = 3 * shard["tokens"] / built.sources[0]["tokens"]
        assert weights[f"{project.store}/{shard['prefix']}"] == pytest.approx(expected)


def test_two_copies_of_a_file_are_both_published(project):
    data = jsonl(text_rows(5))
    project.write("twins/a.jsonl", data)
    project.write("twins/b.jsonl", data)
    project.blend("twins")
    built = project.build(workers=2)
    assert [row["file"] for row in built.ledger()] == ["a.jsonl"] * 5 + ["b.jsonl"] * 5
    assert built.result.parts.built == 1
