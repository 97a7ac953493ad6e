"""Properties of the readers, and their limits."""

import bz2
import gzip
import json
import lzma
import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuvee.sources.cuts import Part
from cuvee.sources.locations.disk import hashed
from cuvee.sources.peeking import peek
from cuvee.sources.readers import json_shape
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.reading import read_part
from cuvee.store import open_store
from tests.support.data import arrow, jsonl, parquet, sentences, table, zstd

OPTIONS = ReadOptions(("text",), ("text",), 2**20, "line")
TEXT = st.text(st.sampled_from('ab ,;"\\\n\t{}[]é東😀'), max_size=12).map(lambda text: f"x{text}")
WRITERS = {
    "jsonl": jsonl,
    "json": lambda rows: json.dumps(rows, ensure_ascii=False).encode(),
    "indented.json": lambda rows: json.dumps(rows, indent=2).encode("utf-16"),
    "csv": lambda rows: table([["n", "text"], *([n, row["text"]] for n, row in enumerate(rows))]),
    "tsv": lambda rows: table([["text", "n"], *([row["text"], 1] for row in rows)], "\t"),
    "parquet": lambda rows: parquet(rows, row_group_size=2),
    "arrow": lambda rows: arrow(rows, pa.ipc.new_stream),
}
CODECS = [bytes, gzip.compress, zstd, bz2.compress, lambda data: lzma.compress(data, preset=0)]


def read(path, parts=((1, 0, 1, None),), options=OPTIONS):
    store, file = open_store(f"{path.parent}/store"), hashed(str(path), path.name)
    return [batch for part in parts for batch in read_part(store, Part(file, *part), options)]


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=40)
@given(
    st.lists(TEXT, min_size=1, max_size=25),
    st.sampled_from(CODECS),
    st.integers(1, 40),
    st.sampled_from([None, 1]),
)
def test_any_cutting_yields_each_row_exactly_once(suffix, texts, compress, blocks, seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"a.{suffix}")
        path.write_bytes(compress(WRITERS[suffix]([{"text": text} for text in texts])))
        # A few of these TSV files could be read either way, and Cuvee asks rather than guesses.
        options = replace(OPTIONS, quoted_cells=True)
        batches = read(path, [(blocks, block, 1, seed) for block in range(blocks)], options)
        rows = [
            row for b in batches for row in zip(b.offsets.tolist(), b.column("text"), strict=True)
        ]
    assert not any(batch.errors for batch in batches)
    assert [text for _, text in (sorted(rows) if seed else rows)] == texts
    assert len({offset for offset, _ in rows}) == len(texts)


VALUES = st.recursive(
    TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6
)


@given(
    st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=5),
    st.sampled_from([None, 0, 2]),
    st.integers(1, 30),
)
def test_an_array_becomes_lines_at_the_same_offsets_however_it_arrives(rows, indent, size):
    data = json.dumps(rows, indent=indent, ensure_ascii=False).encode()
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    lines = b"".join(json_shape.as_lines(pieces, True, "a.json"))
    assert [json.loads(line) for line in lines.split(b"\n") if line.strip()] == rows
    assert [i for i, byte in enumerate(lines) if byte == ord("{")] == [
        i for i, byte in enumerate(data) if byte == ord("{")
    ]


@pytest.mark.parametrize("suffix", [*WRITERS, "jsonl.gz"])
def test_peeking_at_a_large_file_estimates_its_rows(tmp_path, suffix):
    texts, path = sentences(25_000), tmp_path / f"a.{suffix}"
    rows = [{"text": text} for text in texts]
    writers = WRITERS | {"jsonl.gz": lambda rows: gzip.compress(jsonl(rows), 1), "parquet": parquet}
    path.write_bytes(writers[suffix](rows))
    batches = list(peek(open_store(str(tmp_path / "store")), hashed(str(path), path.name), OPTIONS))
    found = [text for batch in batches for text in batch.column("text")]
    assert found == texts[: len(found)]
    assert len(found) / sum(batch.share for batch in batches) == pytest.approx(len(texts), rel=0.05)


@pytest.mark.parametrize(
    ("name", "filler"), [("a.jsonl", b"\0"), ("a.jsonl", b"x"), ("a.txt", b"x")]
)
def test_a_239_mb_record_is_skipped_without_being_held(tmp_path, name, filler):
    path = tmp_path / name
    before, after = (
        (b'{"text": "a"}\n', b'\n{"text": "b"}') if name == "a.jsonl" else (b"a\n", b"\nb")
    )
    with path.open("wb") as file:
        file.writelines([before, *[filler * 10**6] * 239, after])
    tracemalloc.start()
    batches = read(path, [(4, block, 1, None) for block in range(4)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert [text for batch in batches for text in batch.column("text")] == ["a", None, "b"]
    assert [error.reason for batch in batches for error in batch.errors.values()] == [
        "record_too_large"
    ]
    assert peak < 30 * 2**20


def test_nesting_has_a_fixed_limit(project):
    def nested(depth):
        return "[" * depth + "]" * depth

    lines = [
        f'{{"messages": "deep enough", "meta": {nested(499)}}}',
        f'{{"messages": "too deep", "meta": {nested(500)}}}',
        f'{{"messages": {nested(100_000)}}}',
        json.dumps({"messages": "x" + "[" * 100_000}),
        json.dumps({"messages": '[{"a": ' + nested(100_000)}),
    ]
    built = project.build_file("\n".join(lines), content_field="messages")
    assert [text[:11] for text in built.texts()] == ["deep enough", "x[[[[[[[[[["]
    assert built.rows["dropped"] == {"nested_too_deeply": 3}
