"""`where` never drops a row for a value or a column that it has misunderstood."""

import gzip
import json
import random

import pyarrow as pa
import pytest

from cuvee.core.errors import SourceError
from tests.support.curating import verdicts
from tests.support.data import arrow, jsonl, parquet, table, text_rows
from tests.support.media import CAPTIONS, ENERGON, picture, tar

AT_LEAST_3 = {"where": {"score": {"min": 3}}}
SAVERS = {
    "jsonl": jsonl,
    "jsonl.gz": lambda rows: gzip.compress(jsonl(rows)),
    "parquet": parquet,
    "csv": lambda rows: table([list(rows[0]), *(row.values() for row in rows)]),
}


@pytest.mark.parametrize(
    ("cell", "hint"),
    [("3,5", "decimal point"), ("1.234.567,5", "decimal point"), ("high", "`not_in`"), ("4%", "")],
)
def test_text_that_is_not_a_number_is_quoted(project, cell, hint):
    content = table([["text", "score"], ["one", "4"], ["two", cell]], separator=";")
    with pytest.raises(SourceError, match=f"a.csv: .*`score`.* has `{cell}`\n\nhint: .*{hint}"):
        project.build_file(content, "a.csv", curation=[AT_LEAST_3])


@pytest.mark.parametrize("value", [True, {"a": 4}, [None, "four"]])
def test_nor_is_any_other_value_taken_for_one(project, value):
    with pytest.raises(SourceError, match="compares `score` with a number"):
        verdicts(project, [{"text": "a", "score": value}], {"where": {"score": {"max": 9}}})


def test_absent_values_are_dropped_and_the_hint_works(project):
    values = [" 3.5 ", 10**400, None, float("nan"), "NaN", "", " ", "NULL", [None], "n/a"]
    rows = [{"text": "a", "score": value} for value in values]
    found = verdicts(project, rows, {"where": {"score": {"min": 3, "not_in": ["n/a"]}}})
    assert found == [None, None, "where.missing_score", *["where.score"] * 7]


@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.parametrize("blend", [{}, {"target_tokens": "1B"}])
def test_a_misspelt_column_fails_before_the_source_is_read(hub, project, form, blend):
    files = {
        f"{number:03}.{form}": SAVERS[form]([row | {"score": 4} for row in text_rows(9, number)])
        # The starts of 100 files are looked at, and these files are all start.
        for number in range(240)
    }
    hub.commit("acme/web", files)
    source = {"hf_dataset": "acme/web", "files": f"*.{form}"}
    project.blend(source, curation=[{"where": {"scroe": {"min": 3}}}], **blend)
    with pytest.raises(SourceError, match=r"`scroe`.*\n\nhint: did you mean `score`"):
        project.build()
    assert not (project.store / "parts").exists()
    # A sample of Parquet reads every footer, and with it all of a file this small.
    if not (form == "parquet" and blend):
        assert hub.data_bytes() < sum(map(len, files.values())) / 2


def test_a_column_that_only_one_file_has_is_found(project):
    for number in range(20):
        project.write(
            f"web/{number:02}.jsonl", [{"text": "a"} | ({"score": 4} if number == 7 else {})]
        )
    project.blend("web", curation=[AT_LEAST_3])
    assert project.build().rows["kept"] == 1


@pytest.mark.parametrize("form", [*SAVERS, "arrow"])
def test_a_column_with_a_similar_name_does_not_cut_the_search_short(project, form):
    save = SAVERS.get(form, lambda rows: arrow(rows, pa.ipc.new_file))
    for number in range(10):
        rare = {"score": 4} if number == 7 else {}
        project.write(f"web/{number}.{form}", save([{"text": f"a{number}", "scores": 1} | rare]))
    project.blend(f"web/7.{form}", curation=[AT_LEAST_3])
    project.build("warm")
    project.blend("web", curation=[AT_LEAST_3])
    cold = project.build("cold")
    assert cold.texts() == ["a7"]
    assert project.build("warm").identity() == cold.identity()


@pytest.mark.parametrize("form", ["jsonl", "parquet", "arrow"])
def test_a_misspelt_column_costs_little_of_each_large_file(hub, project, monkeypatch, form):
    from cuvee.stages import where_columns

    monkeypatch.setattr(where_columns, "_SAMPLE_SIZE", 1)
    save = SAVERS.get(form, lambda rows: arrow(rows, pa.ipc.new_file))
    rows = [{"text": random.Random(n).randbytes(5000).hex(), "score": 4} for n in range(400)]
    files = {f"{number:02}.{form}": save(rows[number:]) for number in range(16)}
    hub.commit("acme/web", files)
    project.blend({"hf_dataset": "acme/web", "files": "*"}, curation=[{"where": {"scroe": 4}}])
    with pytest.raises(SourceError, match="did you mean `score`"):
        project.build()
    assert hub.data_bytes() < sum(map(len, files.values())) / 2


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
@pytest.mark.parametrize("peek_size", [100, 6000, 2**20])
def test_the_search_looks_into_tars(project, monkeypatch, suffix, peek_size):
    monkeypatch.setattr("cuvee.sources.peeking._TAR_PEEK_SIZE", peek_size)
    for number in range(6):
        labels = {"text": "a", "scores": 1} | ({"score": 4} if number == 3 else {})
        members = {}
        for key in (f"{number}-{n}" for n in range(4)):
            members |= {f"{key}.png": picture(number), f"{key}.json": json.dumps(labels).encode()}
        data = tar(members)
        project.write(f"web/{number}.{suffix}", data if suffix == "tar" else gzip.compress(data))

    def build(column):
        fields = {"image": "png", "caption": "json[text]"}
        source = CAPTIONS | {"path": "web", "fields": fields}
        project.blend(source, curation=[{"where": {column: 4}}], tokenizer=None, **ENERGON)
        return project.build()

    with pytest.raises(SourceError, match=r"needs the column `json\[scroe\]`"):
        build("json[scroe]")
    if suffix == "tar" or peek_size > 100:
        # Only the three that were sampled have been listed in full.
        assert len(list(project.store.glob("raw/*/adjacent-samples-*"))) == 3
    assert build("json[score]").rows["kept"] == 4


def test_a_column_that_only_late_rows_have_is_found_or_can_be_declared(project, monkeypatch):
    from cuvee.stages import where_columns

    rows = [{"text": "a", "padding": "x" * 20_000}] * 100 + [{"text": "b", "score": 4}]
    assert project.build_file(rows, curation=[AT_LEAST_3]).rows["kept"] == 1
    monkeypatch.setattr(where_columns, "_SAMPLE_SIZE", 1)
    with pytest.raises(SourceError, match="add `exists: true`"):
        project.build("second")
    project.blend("data.jsonl", curation=[{"where": {"score": {"min": 3, "exists": True}}}])
    assert project.build("third").rows["kept"] == 1


def test_a_sources_own_steps_do_not_lose_decontamination_unnoticed(project):
    project.write("a.jsonl", text_rows(3))
    project.write("exam.jsonl", [{"question": "What is the capital of the harbour?"}])
    exam = {"decontaminate": {"path": "exam.jsonl", "field": "question"}}
    project.blend(
        {"name": "plain", "path": "a.jsonl"},
        {"name": "careful", "path": "a.jsonl", "curation": ["redact", exam]},
        {"name": "forgetful", "path": "a.jsonl", "curation": ["redact"]},
        curation=[exam],
    )
    checked = project.cuvee("check", project.path, "--json")
    (warning,) = json.loads(checked.stdout)["warnings"]
    assert warning.startswith("source `forgetful` is not decontaminated against `exam`")
    assert warning in checked.stderr
    assert warning in project.build().result.warnings
