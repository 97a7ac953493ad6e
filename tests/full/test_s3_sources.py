import gzip

import pytest

from cuvee.core.errors import SourceError
from cuvee.sources.cuts import Part
from cuvee.sources.locations import location_at
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.reading import read_part
from cuvee.stages.process import process
from cuvee.store import open_store
from tests.support.data import jsonl, parquet, text_rows
from tests.support.flaky import Proxy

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


def scattered_columns(rows):
    """Wanted columns, one of them nested, with an unwanted one between them."""
    return [row | {"url": f"u{n}", "meta": {"a": n, "b": "x"}} for n, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("name", "words", "blocks"),
    [("a.jsonl", 30, 40), ("a.jsonl", 900, 40), ("a.jsonl", 900, 1), ("a.parquet", 30, 40)],
)
def test_a_sampled_range_costs_one_request(s3, seaweedfs, monkeypatch, name, words, blocks):
    rows = scattered_columns(text_rows(400_000 // words, words=words))
    data = jsonl(rows) if name == "a.jsonl" else parquet(rows, row_group_size=len(rows) // 40 + 1)
    store, location = open_store(s3), location_at(s3)
    store.put(name, data)
    file = location.identify(*location.list_files(f"{s3}/{name}"), name)
    options = ReadOptions(("text", "meta"), ("text",), 2**20, "line")
    parts = [Part(file, blocks, first, min(blocks, 10), seed=1) for first in range(0, blocks, 10)]
    with Proxy(seaweedfs.ports[3], fails=False) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        batches = [batch for part in parts for batch in read_part(store, part, options)]
        found = [
            pair for b in batches for pair in zip(b.column("meta"), b.column("text"), strict=True)
        ]
    found.sort(key=lambda pair: pair[0]["a"])
    assert found == [(row["meta"], row["text"]) for row in rows]
    # The file's head, and a Parquet file's footer, are read once for all of its parts.
    once = 1 if name == "a.jsonl" else 3
    assert blocks < len(proxy.requests) <= blocks + once
