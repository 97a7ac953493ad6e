"""Published means unchanged, whatever a store has lost and whichever libraries come to it later."""

import random
import shutil
from functools import partial

import pyarrow.parquet as pq
import pytest

from cuvee.core.errors import QualityError
from cuvee.releases.catalog import open_release
from cuvee.releases.verify import verify_release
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


def lose_receipts(project):
    for path in (*project.store.glob("outputs/*.json"), *project.store.glob("ledgers/*.json")):
        path.unlink()


def shared_files(built):
    keys = open_release(built.store, f"mix@{built.result.release}").shared_files()
    return {key: built.store.read(key) for key in keys}


def problems(built, name="mix"):
    return verify_release(open_release(built.store, name), threads=1).problems


@pytest.mark.parametrize("name", ["mix", "another"])
def test_lost_receipts_and_another_library(project, published, other_pyarrow, name):
    before = shared_files(published)
    lose_receipts(project)
    other_pyarrow()
    project.path.write_text(project.path.read_text() + f"name: {name}\n")
    assert project.build("empty").manifest["files"] != published.manifest["files"]
    built = project.build()
    assert shared_files(published) == before
    assert built.manifest["files"] == published.manifest["files"]
    assert problems(built) == problems(built, name) == []


@pytest.mark.parametrize("loss", ["damaged", "deleted", "deleted with its receipt"])
def test_only_the_recorded_bytes_restore_a_file(
    project, published, other_pyarrow, monkeypatch, loss
):
    before = shared_files(published)
    pack = next(project.store.glob("outputs/*/training*.parquet"))
    pack.write_bytes(b"damaged")
    if loss != "damaged":
        pack.unlink()
    if loss == "deleted with its receipt":
        lose_receipts(project)
    other_pyarrow()
    with pytest.raises(QualityError, match=r"other bytes.*\n\nhint: build with the library vers"):
        project.build()
    monkeypatch.undo()
    assert problems(project.build()) == []
    assert shared_files(published) == before


def test_a_file_that_no_release_names_is_replaced(project, published):
    expected = shared_files(published)
    shutil.rmtree(project.store / "blends")
    lose_receipts(project)
    for path in (*project.store.glob("outputs/*/*"), *project.store.glob("shards/*")):
        path.write_bytes(b"left over")
    assert shared_files(project.build()) == expected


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
