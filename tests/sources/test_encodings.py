"""Data files and blends are read in every Unicode encoding, and padding is not taken for one."""

import json

import pytest

from cuvee.core.plain_yaml import read_text
from cuvee.sources.cuts import Part
from cuvee.sources.locations.disk import hashed
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.reading import read_part
from cuvee.store import open_store

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
MARK = "\ufeff"
TEXTS = ["plain", "café 東京 😀"]
FILES = {
    "a.jsonl": "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS),
    "a.json": json.dumps([{"text": text} for text in TEXTS], ensure_ascii=False),
    "a.csv": "\r\n".join(["text", *TEXTS]),
    "a.txt": "\n".join(TEXTS),
}


def texts_in(path, data):
    path.write_bytes(data)
    part = Part(hashed(str(path), path.name), blocks=1, first=0, count=1)
    options = ReadOptions(("text",), ("text",), 2**20, "line")
    batches = read_part(open_store(str(path.parent / "store")), part, options)
    return [text for batch in batches for text in batch.column("text")]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("mark", ["", MARK], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_format_in_every_encoding(tmp_path, name, mark, encoding):
    assert texts_in(tmp_path / name, (mark + FILES[name]).encode(encoding)) == TEXTS


@pytest.mark.parametrize("first", ["é", "東京", "😀", "\u0100"])
@pytest.mark.parametrize(("mark", "encoding"), [("", "utf-8"), *((MARK, e) for e in ENCODINGS)])
def test_the_first_character_need_not_be_ascii(tmp_path, first, mark, encoding):
    data = f"{mark}{first}\nmore".encode(encoding)
    assert texts_in(tmp_path / "a.txt", data) == [first, "more"]
    assert read_text(tmp_path / "a.txt") == f"{first}\nmore"


@pytest.mark.parametrize("padding", [b"\0", b"\0\0", b"\0" * 3, b"\0" * 64, b"\n\0", b"\n\0\0\0"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_padding_before_utf8_is_not_taken_for_a_wide_encoding(tmp_path, name, padding):
    found = texts_in(tmp_path / name, padding + FILES[name].encode())
    assert found == TEXTS


@pytest.mark.parametrize("data", [b"a\0", b"a\0\0\0"])
def test_nor_is_padding_after_one_letter(tmp_path, data):
    assert texts_in(tmp_path / "a.txt", data) == ["a"]


@pytest.mark.parametrize("mark", ["", MARK], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_blend_in_every_encoding(tmp_path, mark, encoding):
    text = "# 東京\nname: café\n"
    (tmp_path / "mix.yaml").write_bytes((mark + text).encode(encoding))
    assert read_text(tmp_path / "mix.yaml") == text
