"""What the store keeps of a compressed file, and what needs a download again once it is gone."""

import gzip
import json
import shutil
from dataclasses import replace
from hashlib import sha256

import pyarrow as pa
import pytest
from huggingface_hub import constants

from cuvee.core.hashing import digest
from cuvee.sources import copies
from cuvee.sources.cuts import Part
from cuvee.sources.line_guesses import LineGuesser
from cuvee.sources.locations import location_of
from cuvee.sources.locations.disk import hashed
from cuvee.sources.locations.hub.transfer import file_address
from cuvee.sources.peeking import peek
from cuvee.sources.raw import raw_folder
from cuvee.sources.readers import parquet as parquet_reader
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.reading import read_part
from cuvee.spec.listing import SourceFile
from cuvee.spec.recipe import ALGORITHM
from cuvee.store import open_store
from cuvee.store.chunked import ChunkedWriter
from tests.support.data import arrow, jsonl, parquet, table, text_rows

OPTIONS = ReadOptions(("text",), ("text",), 2**20, "line")
ROWS = [row | {"score": n % 10} for n, row in enumerate(text_rows(600, words=150))]
FILES = {
    "a.jsonl.gz": jsonl(ROWS),
    "a.json.gz": json.dumps(ROWS, indent=1).encode(),
    "a.csv.gz": table([["text", "score"], *(row.values() for row in ROWS)]),
    "a.txt.gz": "\n".join(row["text"] for row in ROWS).encode(),
}


@pytest.fixture
def store(project):
    return open_store(str(project.store))


def on_hub(hub, name):
    data = gzip.compress(FILES[name], 6)
    commit = hub.commit("acme/web", {name: data})
    identity = f"sha256:{hub.repos['acme/web'].commits[commit][name].sha256}"
    return SourceFile(name, len(data), identity, uri=file_address("acme/web", commit, name))


def rows_of(store, file, options=OPTIONS):
    """Each row's offset and first column, read as seven parts."""
    found = []
    for block in range(7):
        for batch in read_part(store, Part(file, 7, block, 1), options):
            found += zip(batch.offsets.tolist(), batch.column(options.columns[0]), strict=True)
    return found


def raw_size(store):
    return sum(stat.size for stat in store.walk("raw"))


@pytest.mark.parametrize("name", FILES)
def test_gzip_takes_little_more_than_its_size_and_reads_as_the_plain_file(project, hub, name):
    plain = project.write(name.removesuffix(".gz"), FILES[name])
    expected = rows_of(open_store(str(project.folder / "plain")), hashed(str(plain), plain.name))
    assert [text for _, text in expected] == [row["text"] for row in ROWS]
    local = project.write(name, gzip.compress(FILES[name], 6))
    for place, file in [("disk", hashed(str(local), name)), ("hub", on_hub(hub, name))]:
        store = open_store(str(project.folder / place))
        assert list(peek(store, file, OPTIONS))
        assert rows_of(store, file) == expected
        assert raw_size(store) < 1.5 * file.size


WORDS = " ".join(row["text"] for row in ROWS[:150]).split()
SHORT_LINES = "\r\n".join([*WORDS, "", 'a "b"\t\\ 100%d', "\x01é", *WORDS[:9]])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("words.txt", SHORT_LINES.encode() + b"\n\xff\rlast"),
        ("wide.txt", SHORT_LINES.encode("utf-16")),
        ("wide.jsonl", jsonl(ROWS).decode().encode("utf-32-be")),
    ],
    ids=["short lines", "UTF-16", "UTF-32"],
)
def test_short_lines_and_wide_text_take_no_more(project, store, hub, monkeypatch, name, data):
    plain = project.write(name, data)
    expected = rows_of(open_store(str(project.folder / "plain")), hashed(str(plain), name))
    monkeypatch.setitem(FILES, f"{name}.gz", data)
    file = on_hub(hub, f"{name}.gz")
    assert rows_of(store, file) == expected
    assert next(peek(store, file, OPTIONS)).column("text")[0] == expected[0][1]
    assert raw_size(store) < 1.5 * file.size


COLUMNAR = {
    "stream.arrow": arrow(ROWS, pa.ipc.new_stream),
    "file.arrow": arrow(ROWS, pa.ipc.new_file),
    "few-groups.parquet": parquet(ROWS, row_group_size=250, compression="none"),
    "large-group.parquet": parquet(ROWS, compression="none"),
    "many-groups.parquet": parquet(ROWS, row_group_size=50, compression="none"),
}


def blocks_of(store, file, options, **sampling):
    """Each of seven parts' offsets and first column. Sorted, since a seed's order is per file."""
    return sorted(
        [
            (batch.offsets[row], value)
            for batch in read_part(store, Part(file, 7, block, 1, **sampling), options)
            for row, value in enumerate(batch.column(options.columns[0]))
        ]
        for block in range(7)
    )


@pytest.mark.parametrize("name", COLUMNAR)
def test_gzip_of_columns_is_kept_once_and_cut_as_the_plain_file(
    project, store, hub, monkeypatch, name
):
    monkeypatch.setattr(parquet_reader, "_LARGEST_GROUP", len(COLUMNAR["large-group.parquet"]) // 2)
    monkeypatch.setitem(FILES, f"{name}.gz", COLUMNAR[name])
    file = on_hub(hub, f"{name}.gz")
    plain = hashed(str(project.write(name, COLUMNAR[name])), name)
    plain_store = open_store(str(project.folder / "plain"))
    for options in (OPTIONS, replace(OPTIONS, columns=("score", "text"))):
        for sampling in ({}, {"seed": 1}):
            expected = blocks_of(plain_store, plain, options, **sampling)
            assert sum(map(len, expected)) == len(ROWS)
            assert blocks_of(store, file, options, **sampling) == expected
    assert next(peek(store, file, OPTIONS)).column("text")[0] == ROWS[0]["text"]
    assert hub.data_bytes() == file.size
    assert raw_size(store) < 1.5 * file.size


def test_a_column_that_parquet_cannot_hold_does_not_stop_the_others(store, hub, monkeypatch):
    union = pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array([1, 2])])
    rows, data = pa.table({"text": ["a", "b"], "other": union}), pa.BufferOutputStream()
    with pa.ipc.new_stream(data, rows.schema) as writer:
        writer.write_table(rows)
    monkeypatch.setitem(FILES, "a.arrow.gz", data.getvalue().to_pybytes())
    assert rows_of(store, on_hub(hub, "a.arrow.gz")) == [(0, "a"), (1, "b")]


def test_a_guess_is_part_of_the_stored_form():
    guess = LineGuesser("5%").guess(b'st\r\n\n"a"\t\\\rb', base_start=100, clue=7)
    assert guess.splitlines() == [
        rb'{"5%":"st","cuvee:offset":100,"cuvee:line":7}',
        rb'{"5%":"\"a\"\t\\","cuvee:offset":105,"cuvee:line":9}',
        rb'{"5%":"b","cuvee:offset":111,"cuvee:line":10}',
    ]


def test_another_column_and_a_preview_need_no_network(store, hub, monkeypatch):
    file = on_hub(hub, "a.csv.gz")
    rows_of(store, file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.seen.clear()
    options = replace(OPTIONS, columns=("score", "text"))
    assert [int(score) for _, score in rows_of(store, file, options)] == [r["score"] for r in ROWS]
    assert next(peek(store, file, options)).column("text")[0] == ROWS[0]["text"]
    assert hub.seen == []
    assert raw_size(store) < 1.5 * file.size


def test_a_rival_may_remove_the_download_that_is_being_read(store, hub, monkeypatch):
    file, write_copy = on_hub(hub, "a.jsonl.gz"), copies.write_copy
    location_of(file).open_whole(store, file)
    looked_at = copies.open_as_it_is(store, file)

    def rival_first(*given):
        monkeypatch.setattr(copies, "write_copy", write_copy)
        copies.unpack_download(store, file)
        return write_copy(*given)

    monkeypatch.setattr(copies, "write_copy", rival_first)
    assert len(rows_of(store, file)) == len(ROWS)
    assert hub.data_bytes() == file.size
    assert looked_at.read(0, 2) == b"\x1f\x8b"


def test_an_uncompressed_copy_is_replaced_from_its_download(store, hub):
    file = on_hub(hub, "a.jsonl.gz")
    location_of(file).open_whole(store, file)
    writer = ChunkedWriter(store, f"{raw_folder(file)}/plain-{digest()}-{ALGORITHM}")
    writer.write(FILES[file.name])
    writer.commit()
    hub.seen.clear()
    assert [text for _, text in rows_of(store, file)] == [row["text"] for row in ROWS]
    assert hub.seen == []
    assert raw_size(store) < 1.5 * file.size


@pytest.mark.full
def test_a_build_removes_the_download_that_an_interrupted_one_left(project, store, hub):
    file = on_hub(hub, "a.jsonl.gz")
    copies.unpack_download(store, file)
    project.blend({"hf_dataset": "acme/web", "files": file.name})
    assert project.plan()[0].bytes_to_fetch == 0
    location_of(file).open_whole(store, file)
    project.build()
    assert raw_size(store) < 1.5 * file.size


@pytest.mark.parametrize("suffix", ["jsonl.gz", pytest.param("parquet", marks=pytest.mark.full)])
@pytest.mark.full
def test_what_needs_a_download_again_once_it_is_dropped(project, hub, suffix):
    files = {}
    for number in range(5):
        rows = [row | {"score": n % 10} for n, row in enumerate(text_rows(500, seed=number))]
        data = parquet(rows) if suffix == "parquet" else gzip.compress(jsonl(rows))
        files[f"{number}.{suffix}"] = data
    hub.commit("acme/web", files)

    def files_fetched(lowest, **settings):
        shutil.rmtree(project.store / "raw", ignore_errors=True)
        hub.seen.clear()
        source = {"hf_dataset": "acme/web", "files": f"*.{suffix}"}
        project.blend(source, curation=[{"where": {"score": {"min": lowest}}}], **settings)
        assert project.build().rows["kept"] == 250 * (10 - lowest)
        sent = {request.path for request in hub.seen if request.sent}
        return sorted(name for name in files if f"/cdn/{sha256(files[name]).hexdigest()}" in sent)

    assert files_fetched(2) == list(files)
    assert files_fetched(2) == []
    assert files_fetched(2, holdout={"valid": 0.1}) == []
    # Only for a look at the columns, and for the excerpts in the report.
    assert files_fetched(3) == [f"0.{suffix}"]
    assert files_fetched(1) == list(files)
