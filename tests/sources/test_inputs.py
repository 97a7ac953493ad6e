"""Every awkward input, through a build and through the drop-in."""

import json
from pathlib import Path

import pytest

from cuvee.compat.megatron_preprocess_data import megatron_preprocess_data
from cuvee.core.errors import SourceError
from tests.support.project import read_pair, reference

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "inputs").glob("*/expect.json"))
CAUSES = {
    "empty_file": "no rows in .*data.jsonl",
    "gzip_truncated": "data.jsonl.gz is damaged or cut short",
    "zst_truncated": "data.jsonl.zst is damaged or cut short",
    "lfs_pointer": "data.jsonl is a Git LFS pointer",
    "wrong_key": "column `text`.*data.jsonl, line 1: its columns are",
}
pytestmark = pytest.mark.full


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_expected_result(project, fixtures, case):
    expected = json.loads((case / "expect.json").read_text())
    project.tokenizer = str(fixtures / "tokenizers/qwen")
    project.blend({"path": str(case / "input"), "content_field": expected["key"]})

    def drop_in():
        return megatron_preprocess_data(
            jsonl_paths=sorted(path for path in (case / "input").rglob("*") if path.is_file()),
            json_keys=expected["key"],
            append_eod=expected["key"] == "text",
            reasoning_content="inline",
            tokenizer_name_or_path=project.tokenizer,
            output_dir=project.folder / "out",
        )

    if expected["fail"]:
        for way in (project.build, drop_in):
            with pytest.raises(SourceError, match=CAUSES[case.name]):
                way()
        assert project.published_nothing()
        assert not list(project.folder.glob("out/*.bin"))
        return
    built, tokenizer = project.build(), reference(project.tokenizer)
    assert sum(built.rows["dropped"].values()) == expected["bad"]
    assert sum(built.rows["changed"].values()) >= expected.get("changed", 0)
    if "docs" in expected:
        eos = tokenizer.eos_token_id
        assert built.documents() == [[*tokenizer(text).input_ids, eos] for text in expected["docs"]]
    decoded = "".join(built.texts(special=True))
    assert [text for text in expected.get("has", []) if text not in decoded] == []
    assert [text for text in expected.get("lacks", []) if text in decoded] == []
    assert [ids for prefix in drop_in() for ids in read_pair(prefix)] == built.documents()


@pytest.mark.parametrize(
    ("name", "field", "rows", "calls"),
    [
        ("glaive_toolcall_en_demo.json", "conversations", 300, 211),
        ("reason_tool_use_demo_50.jsonl", "messages", 50, 68),
        ("synthetic_conversations_1k.jsonl", "messages", 1000, 0),
    ],
)
def test_every_real_conversation_is_read_with_its_calls(
    project, fixtures, real_data, name, field, rows, calls
):
    project.tokenizer = str(fixtures / "tokenizers/qwen")
    project.blend({"path": str(real_data / "chat" / name), "content_field": field})
    built = project.build()
    assert (built.rows["read"], built.rows["kept"]) == (rows, rows)
    assert sum(text.count('<tool_call>\n{"name": "') for text in built.texts()) == calls
    assert set(built.rows["changed"]) <= {"reasoning_omitted"}
