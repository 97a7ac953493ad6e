import json

import pytest
import yaml

from cuvee.config.blend_file import load_blend
from cuvee.core.errors import BlendError, QualityError, SourceError
from cuvee.releases.catalog import latest_release
from cuvee.releases.finding import find_text
from tests.support.data import chat_rows, text_rows
from tests.support.media import CAPTIONS, ENERGON, captioned_folder, captions, samples

UNTOKENIZED = {"tokenizer": None, **ENERGON}


@pytest.mark.full
def test_the_commands_understand_a_release_of_samples(project):
    project.write("chat.jsonl", chat_rows(30))
    chat = {"path": "chat.jsonl", "content_field": "messages"}
    settings = {"outputs": {"energon": {"shard_size": "6kB"}}, "holdout": {"valid": 0.2}}
    project.blend(captioned_folder(project, 40), chat, **UNTOKENIZED | settings)
    assert "[png, " in project.cuvee("preview", "mix.yaml").stdout
    assert "~size" in project.cuvee("plan", "mix.yaml").stdout
    built = project.build()
    assert len(built.sources[0]["ledgers"]) > 2
    assert "metadataset.yaml" in project.cuvee("inspect", "mix").stdout
    for split, number in (("train", 25), ("valid", 3)):
        where = ("--source", "photos", "--split", split, "--document", number, "--json")
        traced = json.loads(project.cuvee("trace", "mix", *where).stdout)
        caption = samples(built, 0, split)[traced["key"]]["txt"].decode()
        assert caption == captions(built, 0, split)[number] == f"photo {traced['line'] - 1}"
        assert traced["text"].endswith(caption)
    traced = json.loads(
        project.cuvee("trace", "mix", "--source", "chat", "--document", 9, "--json").stdout
    )
    assert json.loads(traced["text"]) == chat_rows(30)[traced["line"] - 1]

    project.cuvee("gc", "--keep", 1, "--delete")
    project.cuvee("pull", "mix", "copy")
    assert "70 documents" in project.cuvee("verify", "mix", "--store", "copy").stdout
    shard = next(project.store.glob("outputs/*/train-00001.tar"))
    shard.write_bytes(shard.read_bytes().replace(b"photo", b"motto"))
    assert "does not match its hash" in project.cuvee("verify", "mix", status=1).stderr
    assert project.build().identity() == built.identity()
    assert b"motto" not in shard.read_bytes()


def test_all_questions_about_an_image_stay_on_one_side(project):
    source = captioned_folder(project, 20)
    rows = [
        {"image": f"{n % 20}.png", "context": f"q{n}", "answers": '["a", 2]'} for n in range(60)
    ]
    project.write("photos/metadata.jsonl", rows)
    source |= {"sample_type": "VQASample", "fields": {}}
    project.blend(source, holdout={"test": 0.4}, **UNTOKENIZED)
    built = project.build()
    train, test = (samples(built, 0, split).values() for split in ("train", "test"))
    assert {parts["png"] for parts in train}.isdisjoint(parts["png"] for parts in test)
    assert {parts["json"] for parts in test} == {b'{"answers":["a","2"]}'}
    described = next(project.store.glob("outputs/*/.nv-meta/dataset.yaml")).read_text()
    assert yaml.safe_load(described)["field_map"]["answers"] == "json[answers]"
    project.write("photos/metadata.jsonl", [*rows, {"image": "0.png", "context": "unanswered"}])
    with pytest.raises(SourceError, match="only 60 of its 61 samples have `answers`"):
        project.build()


def test_shares_and_epochs_count_what_a_subset_leaves(project):
    few = captioned_folder(project, 10, "few", 50) | {"subset": [0, 2]}
    project.blend(captioned_folder(project, 10), few, **UNTOKENIZED)
    rows = json.loads(project.build("with a space").file("quality.json"))["metrics"]["sources"]
    assert [row["epochs"] for row in rows] == pytest.approx([0.6, 3])
    assert [source.epochs for source in project.plan()] == pytest.approx([0.6, 3])


def test_a_plan_counts_samples_and_repetitions_as_a_release_does(project):
    project.write("web.jsonl", text_rows(30))
    project.blend("web.jsonl", captioned_folder(project, 5) | {"repetitions": 2}, **ENERGON)
    planned = [(one.requested_share, one.share, one.epochs) for one in project.plan()]
    assert planned == [(30 / 40, 30 / 35, 1), (10 / 40, 5 / 35, 2)]


def test_a_text_sample_is_a_text_like_any_other(project):
    project.write("web.jsonl", text_rows(3))
    project.write("more.jsonl", text_rows(4))
    sources = ("web.jsonl", {"path": "more.jsonl", "sample_type": "TextSample"})
    project.blend(*sources, captioned_folder(project, 1), dedup="exact", **UNTOKENIZED)
    built = project.build()
    found = find_text([latest_release(built.store, "mix")], text_rows(4)[3]["text"])
    assert ([match.source for match in found.matches], built.sources[1]["documents"]) == (
        ["more"],
        1,
    )
    assert found.warnings == ["the captions of source `photos` cannot be searched"]
    missed = find_text([latest_release(built.store, "mix")], "a caption")
    assert (found.unsure, missed.unsure) == ([], [f"mix@{built.result.release}"])


def test_text_gets_shards_too_when_there_is_a_tokenizer(project):
    project.write("web.jsonl", text_rows(9))
    project.blend("web.jsonl", captioned_folder(project, 3) | {"repetitions": 1.5}, **ENERGON)
    built = project.build()
    assert (len(built.documents()), len(built.file("data_blend.txt").splitlines())) == (9, 1)
    listed = yaml.safe_load(built.store.read(built.manifest["files"][-1]["path"]))
    assert [one["repetitions"] for one in listed["splits"]["train"]["blend_epochized"]] == [1, 1.5]


@pytest.mark.parametrize(
    ("source", "settings", "error", "problem"),
    [
        ({}, {"holdout": {"valid": 0.0001}}, QualityError, "the `valid` split is empty"),
        ({"subset": [5, 9]}, {}, QualityError, "reaches past its 3 samples"),
        ({"subset": ["0%", "10%"]}, {}, QualityError, "is empty"),
        ({"key": "same"}, {}, SourceError, "two samples have the key `a%2Eb`"),
        ({"fields": {"image": "file"}}, {}, SourceError, "it has no `file`"),
    ],
)
def test_what_energon_would_trip_over_fails_the_build(project, source, settings, error, problem):
    place = captioned_folder(project, 3)
    rows = [{"file_name": f"{n}.png", "text": "a", "same": "a.b"} for n in range(3)]
    project.write("photos/metadata.jsonl", rows)
    project.blend(place | source, **UNTOKENIZED | settings)
    with pytest.raises(error, match=problem):
        project.build()
    assert project.published_nothing()


@pytest.mark.parametrize(
    ("source", "settings", "problem"),
    [
        ({"sample_type": "Captioning"}, {}, "did you mean `CaptioningSample`"),
        ({"fields": {"imgae": "a"}}, {}, "unknown field `fields.imgae`"),
        ({"sample_type": None}, {}, "needs a `sample_type`"),
        ({"content_field": "a"}, {}, "does not go with `sample_type`"),
        ({"subset": ["50%", "10%"]}, {}, "rising range"),
        ({"weight": 2, "repetitions": 2}, {}, "both `weight` and `repetitions`"),
        ({"join": {"to": "a"}}, {}, "needs `sample_type: TextSample`"),
        ({}, {"outputs": None}, "needs a `tokenizer`"),
        ({}, {"outputs": None, "tokenizer": "t"}, "no `outputs: {energon"),
        ({}, {"curation": [{"token_count": {"max": 5}}]}, "`token_count`, which needs"),
        ({}, {"dedup": "near"}, "cannot cover"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, source, settings, problem):
    project.blend({"path": "photos", **CAPTIONS, **source}, **UNTOKENIZED | settings)
    with pytest.raises(BlendError, match=problem):
        load_blend(project.path)
