import gzip

import pytest

from cuvee.core.errors import SourceError
from cuvee.stages.process import process
from cuvee.store import open_store
from tests.support.data import jsonl, parquet, text_rows

ROWS = text_rows(900)


@pytest.fixture
def bucket(s3):
    bucket = open_store(s3)
    bucket.put("raw/a.jsonl", jsonl(ROWS[:300]))
    bucket.put("raw/deep/b.jsonl.gz", gzip.compress(jsonl(ROWS[300:600])))
    bucket.put("raw/deep/c d.parquet", parquet(ROWS[600:]))
    bucket.put("raw-not-this/d.jsonl", jsonl(ROWS))
    return bucket


def test_files_folders_and_globs_on_s3(project, s3, bucket):
    project.blend(f"{s3}/raw/", f"{s3}/raw", f"{s3}/raw/a.jsonl", f"{s3}/raw/**/*.parquet")
    built, texts = project.build(f"{s3}/store", workers=2), [row["text"] for row in ROWS]
    assert [built.texts(n) for n in range(4)] == [texts, texts, texts[:300], texts[600:]]
    assert project.build().identity() == built.identity()


def test_an_object_replaced_during_a_build_is_refused(project, s3, bucket, monkeypatch):
    project.blend(f"{s3}/raw/a.jsonl")

    def replaced_first(task_ref):
        bucket.put("raw/a.jsonl", jsonl(ROWS[:300]).replace(b"river", b"rover"))
        return process(task_ref)

    monkeypatch.setattr("cuvee.stages.process.process", replaced_first)
    with pytest.raises(SourceError, match=r"a\.jsonl was changed or deleted during the build"):
        project.build()
