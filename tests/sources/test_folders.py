"""One bad or stray file among good ones."""

import gzip
import json
import os

import pyarrow as pa
import pytest

from cuvee.core.errors import SourceError
from tests.support.data import jsonl, parquet, text_rows

TWICE = pa.Table.from_arrays([pa.array(["a"])] * 2, ["text", "text"])


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("b.parquet", bytes(9000), "b.parquet is damaged"),
        ("b.jsonl", bytes(9000), "b.jsonl has no readable row: invalid_json only NUL"),
        ("b.parquet", '{"error": "rate limited"}', "b.parquet has no readable row: missing_field"),
        ("b.json", json.dumps({"data": text_rows(50)}), "b.json has no readable row"),
        ("b.parquet", parquet(TWICE), "two columns named `text`"),
        (os.fsdecode(b"caf\xe9.jsonl"), text_rows(1), r"caf\\xe9.jsonl is not UTF-8"),
    ],
    ids=["zeros", "zeroed lines", "error page", "wrapped", "two columns", "name"],
)
def test_a_lost_file_is_not_just_a_bad_row(project, name, content, problem):
    project.write("web/a.jsonl", text_rows(200))
    project.write(f"web/{name}", content)
    project.blend("web")
    with pytest.raises(SourceError, match=problem):
        project.build()


def test_where_each_file_is_a_document_a_bad_file_is_a_bad_row(project):
    for number, row in enumerate([*text_rows(5), {"text": None}]):
        project.write(f"web/{number}.json", [row])
    project.blend("web")
    assert project.build().rows["dropped"] == {"missing_field": 1}


def test_text_files_beside_structured_data_are_not_data(project):
    project.write("web/a.jsonl", [{"text": "page"}])
    project.write("web/urls.txt", "an address")
    project.blend("web")
    built = project.build()
    assert built.texts() == ["page"]
    assert "passes over urls.txt" in built.result.warnings[0]


def test_a_sample_that_leaves_files_out_says_so(project):
    for number in range(20):
        project.write(f"web/{number}.jsonl.gz", gzip.compress(jsonl(text_rows(10, number))))
    project.blend({"path": "web", "max_samples": 80})
    assert "draws on 8 of its 20 files" in " ".join(project.build().result.warnings)


def test_files_at_once_widens_a_sample(project, monkeypatch):
    monkeypatch.setattr("cuvee.sources.cuts._SMALLEST_BLOCK", 500)
    for number in range(12):
        project.write(f"web/{number}.jsonl.gz", gzip.compress(jsonl(text_rows(60, number))))
    for at_once in (8, 12):
        project.blend({"path": "web", "max_samples": 300, "files_at_once": at_once})
        assert len({row["file"] for row in project.build().ledger()}) == at_once
