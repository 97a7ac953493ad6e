"""Published means unchanged, whatever a store has lost and whichever libraries come to it later."""

import pickle
import random
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pyarrow.parquet as pq
import pytest

from cuvee.core.errors import QualityError
from cuvee.outputs.energon.meta_files import SampleIndex, database_digest
from cuvee.outputs.packed.packing import Padding
from cuvee.parts.trust import distrust_fastokens
from cuvee.releases.catalog import open_release
from cuvee.releases.verify import verify_release
from cuvee.spec.requests import Request
from cuvee.stages.resolve import temporary_run
from tests.support.data import chat_rows

PACKED = {"packed": {"length": 256}}


@pytest.fixture
def published(project):
    blend = {"outputs": PACKED, "holdout": {"valid": 0.2}}
    return project.build_file(chat_rows(60), content_field="messages", blend=blend)


@pytest.fixture
def other_pyarrow(monkeypatch):
    """Like another version, it writes the same tables as other bytes."""
    return lambda: monkeypatch.setattr(
        pq, "ParquetWriter", partial(pq.ParquetWriter, write_page_index=True)
    )


def lose_metadata(project):
    for path in (*project.store.glob("outputs/*.json"), *project.store.glob("ledgers/*.json")):
        path.unlink()


def shared_files(built):
    keys = open_release(built.store, f"mix@{built.result.release}").shared_files()
    return {key: built.store.read(key) for key in keys}


def problems(built, name="mix"):
    return verify_release(open_release(built.store, name), threads=1).problems


@pytest.mark.parametrize("name", ["mix", "another"])
def test_lost_metadata_and_another_library(project, published, other_pyarrow, name):
    before = shared_files(published)
    lose_metadata(project)
    other_pyarrow()
    project.path.write_text(project.path.read_text() + f"name: {name}\n")
    assert project.build("empty").manifest["files"] != published.manifest["files"]
    built = project.build()
    assert shared_files(published) == before
    assert built.manifest["files"] == published.manifest["files"]
    assert problems(built) == problems(built, name) == []


@pytest.mark.parametrize("name", ["mix", "another"])
@pytest.mark.parametrize("loss", ["damaged", "deleted", "deleted with its metadata"])
def test_only_the_recorded_bytes_restore_a_file(
    project, published, other_pyarrow, monkeypatch, loss, name
):
    before = shared_files(published)
    pack = next(project.store.glob("outputs/*/training*.parquet"))
    pack.write_bytes(b"damaged")
    if loss != "damaged":
        pack.unlink()
    if loss == "deleted with its metadata":
        lose_metadata(project)
    other_pyarrow()
    project.path.write_text(project.path.read_text() + f"name: {name}\n")
    with pytest.raises(QualityError, match=r"other bytes.*\n\nhint: build with the library vers"):
        project.build()
    assert not pack.exists() or pack.read_bytes() == b"damaged"
    monkeypatch.undo()
    assert problems(project.build()) == []
    assert shared_files(published) == before


def test_an_unreadable_manifest_stops_no_other_blend(project, published):
    (project.store / published.folder / "manifest.json").write_text('{"format": 99}')
    (project.store / "blends/stray.yaml").write_text("")
    (project.store / "blends/mix/releases/stray.txt").write_text("")
    built = project.build_file(chat_rows(9), content_field="messages", blend={"name": "another"})
    assert problems(built, "another") == []


def distrust_fastokens_in(project):
    with temporary_run(Request(blend=str(project.path), store=str(project.store))) as run:
        distrust_fastokens(run)


def build_packs(project, pack_format):
    project.write("chat.jsonl", chat_rows(60))
    source = {"path": "chat.jsonl", "content_field": "messages"}
    project.blend(source, outputs={"packed": {"length": 256, "format": pack_format}})
    return project.build()


def use_other_libraries(monkeypatch):
    """Both formats of packs then have the same content as other bytes."""
    monkeypatch.setattr(pq, "ParquetWriter", partial(pq.ParquetWriter, write_page_index=True))
    pickler = pickle.Pickler
    monkeypatch.setattr(pickle, "Pickler", lambda file, protocol: pickler(file, protocol=5))


@pytest.mark.parametrize("pack_format", ["parquet", "npy"])
def test_sound_packs_stay_after_fastokens_is_distrusted(project, monkeypatch, pack_format):
    published = build_packs(project, pack_format)
    before = shared_files(published)
    distrust_fastokens_in(project)
    use_other_libraries(monkeypatch)
    assert project.build("empty").manifest["files"] != published.manifest["files"]
    built = project.build()
    assert built.identity() == published.identity()
    assert shared_files(published) == before
    assert problems(built) == []


@pytest.mark.parametrize("pack_format", ["parquet", "npy"])
def test_packs_with_other_ids_are_blamed_on_fastokens(project, monkeypatch, pack_format):
    def with_one_wrong_id(self, sequences):
        sequences.ids[0] ^= 1
        return sequences

    with monkeypatch.context() as patch:
        patch.setattr(Padding, "added_to", with_one_wrong_id)
        published = build_packs(project, pack_format)
    before = shared_files(published)
    distrust_fastokens_in(project)
    use_other_libraries(monkeypatch)
    with pytest.raises(QualityError, match=f"{pack_format} of release .* differs from what trans"):
        project.build()
    assert shared_files(published) == before


def test_a_databases_digest_follows_its_rows_and_not_its_layout(tmp_path):
    def index(name, key):
        return SampleIndex(tmp_path / name, [("train-00000.tar", key, [("txt", 3)])]).path

    first, same, other = index("first", "a"), index("same", "a"), index("other", "b")
    with closing(sqlite3.connect(same)) as database:
        database.executescript("PRAGMA page_size = 1024; VACUUM;")
    assert first.read_bytes() != same.read_bytes()
    assert database_digest(first) == database_digest(same)
    assert database_digest(first) != database_digest(other)


def test_a_file_that_no_release_names_is_replaced(project, published):
    expected = shared_files(published)
    shutil.rmtree(project.store / "blends")
    lose_metadata(project)
    for path in (*project.store.glob("outputs/*/*"), *project.store.glob("shards/*")):
        path.write_bytes(b"left over")
    assert shared_files(project.build()) == expected


@pytest.mark.full
def test_a_manifest_does_not_depend_on_what_the_store_has_built(project):
    formats = ["npy", ["parquet", "npy"], "parquet", ["npy", "parquet"], "npy"]
    choices = [{"packed": {"length": 96, "format": one}} for one in formats]
    choices += [{"jsonl": {}, "masks": {}}, {"energon": {}, **PACKED}]
    project.write("a.jsonl", chat_rows(30))
    project.write("b.jsonl", chat_rows(30, seed=1))
    sources = [{"path": f"{name}.jsonl", "content_field": "messages"} for name in "ab"]
    rng = random.Random(0)
    for step, outputs in enumerate([*choices, *rng.sample(choices, 3)]):
        project.blend(*(sources if step < len(choices) else sources[::-1]), outputs=outputs)
        assert project.build().manifest == project.build(f"empty-{step}").manifest
