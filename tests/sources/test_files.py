import bz2
import gzip
import json
import lzma
import os

import pyarrow as pa
import pytest

from cuvee.core.errors import SourceError
from cuvee.sources import cuts
from cuvee.sources.locations.disk import LocalFile, hashed
from cuvee.sources.readers import parquet as parquet_reader
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.reading import read_part
from tests.support.data import arrow, jsonl, parquet, table, text_rows, zstd

ROWS = text_rows(400)
TEXTS = [row["text"] for row in ROWS]
FORMS = {
    "plain.jsonl": jsonl(ROWS),
    "members.jsonl.gz": gzip.compress(jsonl(ROWS[:99])) + gzip.compress(jsonl(ROWS[99:])),
    "misnamed.jsonl": gzip.compress(jsonl(ROWS)),
    "windows.jsonl": b"\xef\xbb\xbf" + jsonl(ROWS).replace(b"\n", b"\r\n\r\n").strip(),
    "groups.parquet": parquet(ROWS, row_group_size=30),
    "one-group.parquet": parquet(ROWS),
    "members.jsonl.bz2": bz2.compress(jsonl(ROWS[:99])) + bz2.compress(jsonl(ROWS[99:])),
    "padded.jsonl.xz": lzma.compress(jsonl(ROWS[:99])) + bytes(8) + lzma.compress(jsonl(ROWS[99:])),
    "frames.jsonl.zst": zstd(jsonl(ROWS[:99])) + zstd(jsonl(ROWS[99:])),
    "utf16.jsonl": jsonl(ROWS).decode().encode("utf-16"),
    "unmarked-utf16.jsonl.gz": gzip.compress(jsonl(ROWS).decode().encode("utf-16-be")),
    "old-mac.jsonl": jsonl(ROWS).replace(b"\n", b"\r"),
    "jsonl-inside.txt": jsonl(ROWS),
    "array.json": json.dumps(ROWS).encode(),
    "INDENTED.JSON": b"\xef\xbb\xbf" + json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode(),
    "objects.json": "\n".join(json.dumps(row, indent=1) for row in ROWS).encode(),
    "file.arrow": arrow(ROWS, pa.ipc.new_file),
    "stream.arrow": arrow(ROWS, pa.ipc.new_stream),
    "wrapped.parquet.gz": gzip.compress(parquet(ROWS)),
    "plain.csv": table([["id", "text"], *enumerate(TEXTS)]),
    "sheet.tsv.gz": gzip.compress(table([["id", "text"], *enumerate(TEXTS)], "\t", "utf-16")),
    "lines.txt": "\r\n\r\n".join(TEXTS).encode("utf-8-sig"),
    "binary.parquet": parquet([{"text": text.encode()} for text in TEXTS]),
}


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(cuts, "PART_SIZE", 20_000)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_every_row_in_order(project, name):
    built = project.build_file(FORMS[name], name)
    assert built.texts() == TEXTS
    assert built.rows == {"read": 400, "kept": 400, "dropped": {}, "changed": {}}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.full
def test_a_sample_of_everything_gives_every_row_once(project, name, monkeypatch):
    monkeypatch.setattr(cuts, "_SMALLEST_BLOCK", 1000)
    texts = project.build_file(FORMS[name], name, max_samples="1M").texts()
    assert texts != TEXTS
    assert sorted(texts) == sorted(TEXTS)


def test_an_oversized_row_group_spreads_over_parts(project, monkeypatch):
    monkeypatch.setattr(parquet_reader, "_LARGEST_GROUP", 1000)
    built = project.build_file(FORMS["one-group.parquet"], "a.parquet")
    assert built.texts() == TEXTS
    assert [row["offset"] for row in built.ledger()] == list(range(400))
    parts = list(
        cuts.parts_in_input_order([hashed(str(project.folder / "a.parquet"), "a.parquet")])
    )
    assert built.result.parts.built == len(parts) > 1
    options = ReadOptions(("text",), ("text",), 2**20, "line")
    assert all(list(read_part(built.store, part, options)) for part in parts)


def test_the_ledger_leads_back_to_each_row(project):
    data = FORMS["windows.jsonl"]
    built = project.build_file(gzip.compress(data), "a.jsonl.gz")
    assert built.result.parts.built > 1
    for row, text in zip(built.ledger(), TEXTS, strict=True):
        assert json.loads(data[row["offset"] :].split(b"\n")[0])["text"] == text
        assert row["line"] == data[: row["offset"]].count(b"\n") + 1


def test_bad_rows_are_counted_and_their_neighbours_kept(project):
    lines = [
        b'{"text": "first", "score": NaN, "meta": {"n": 1}}',
        b'{"text": "glued"}{"text": "twin", "meta": "other type"}',
        b'{"text": "cut off, write to ada@example.org',
        b'{"text": null}',
        b'{"text": 5}',
        b'{"text": ""}',
        b'{"text": "half \\ud83d"}',
        b'{"text": "caf\xe9"}',
        b"[1]",
        b'{"text": "%s"}' % (b"x" * 500),
        b'\0\0{"text": "last", "unused": "caf\xe9"}',
    ]
    built = project.build_file(b"\n".join(lines), max_record_size=400)
    assert built.texts() == ["first", "glued", "twin", "last"]
    assert built.rows["dropped"] == {
        "empty": 1,
        "invalid_json": 2,
        "invalid_unicode": 2,
        "missing_field": 1,
        "record_too_large": 1,
        "wrong_type": 1,
    }
    assert "the first is data.jsonl, line 3 (invalid_json)" in " ".join(built.result.warnings)
    assert "write to ***" in built.file("rejected.json")


def test_a_parquet_string_that_is_not_utf8_drops_only_its_row(project):
    column = pa.array([b"fine", b"caf\xe9", None]).view(pa.string())
    built = project.build_file(parquet(pa.table({"text": column})), "a.parquet")
    assert built.texts() == ["fine"]
    assert built.rows["dropped"] == {"invalid_unicode": 1, "missing_field": 1}


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.jsonl.gz", FORMS["misnamed.jsonl"][:-400], "a.jsonl.gz is damaged or cut short"),
        *[
            (name, FORMS[name][:-cut], f"{name} is damaged or cut short")
            for name in (
                "members.jsonl.bz2",
                "padded.jsonl.xz",
                "frames.jsonl.zst",
                "array.json",
                "file.arrow",
                "stream.arrow",
            )
            for cut in (1, 400)
        ],
        ("a.jsonl.bz2", bz2.compress(jsonl(ROWS)) + b"X" + bz2.compress(jsonl(ROWS)), "is damaged"),
        ("a.json", b'[{"text": "a},\n{"text": "b"}]', "quotes or brackets do not match"),
        ("a.json", b'{"data": [\n  {"text": "a"}\n]}', "its columns are data"),
        ("a.csv", b"PK\x03\x04", "an archive or a spreadsheet"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a.txt is not"),
        ("a.parquet", FORMS["groups.parquet"][:-400], "a.parquet is damaged or cut short"),
        ("a.parquet", parquet([{"body": "x"}]), "no column `text`; it has body"),
        ("a.jsonl", jsonl([{"body": "x", "id": 1}]), "column `text`.*its columns are body, id"),
        ("a.jsonl", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.jsonl", b"<!DOCTYPE html>\n{}", "a web page"),
        ("a.jsonl", b"\x89PNG\r\n\x1a\n\0\0", "a.jsonl is not"),
        ("a.jsonl", b"", "no rows in .*a.jsonl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_data_fails_the_build(project, name, content, problem):
    with pytest.raises(SourceError, match=problem):
        project.build_file(content, name)
    assert project.published_nothing()


def test_folders_globs_and_lists(project):
    for name in (
        "d/en/a.jsonl",
        "d/uk/a.jsonl",
        "d/notes.docx",
        "d/.hidden/a.jsonl",
        "e[1]/b.jsonl",
    ):
        project.write(name, [{"text": name}])
    os.symlink("..", project.folder / "d/uk/loop")
    project.blend("d", "d/u*/*.jsonl", {"path": ["e[1]", "d/en/a.jsonl", "d/en"]})
    built = project.build()
    assert [built.texts(source) for source in range(3)] == [
        ["d/en/a.jsonl", "d/uk/a.jsonl"],
        ["d/uk/a.jsonl"],
        ["e[1]/b.jsonl", "d/en/a.jsonl"],
    ]
    assert "source `d` passes over notes.docx" in built.result.warnings[0]


def test_a_store_inside_a_source_is_not_read_as_data(project):
    project.write("a.jsonl", ROWS)
    project.blend(".")
    assert project.build().identity() == project.build().identity()


@pytest.mark.parametrize("path", ["missing.jsonl", "missing/*.jsonl", "*.jsonl"])
def test_a_missing_path_is_named(project, path):
    project.blend({"path": path, "name": "mine"})
    with pytest.raises(SourceError, match=f"source `mine`: .*{path.replace('*', '.')}"):
        project.build()


def test_a_file_edited_during_a_build_is_refused(project):
    path = project.write("a.jsonl", b"before")
    file = LocalFile(hashed(str(path), "a.jsonl"))
    os.utime(path, (1, 1))
    assert file.read(0, 9) == b"before"
    path.write_bytes(b"after!")
    with pytest.raises(SourceError, match="changed during the build"):
        file.read(0, 9)
