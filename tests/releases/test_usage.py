"""What is printed for trainers. `tests/full/test_bridge.py` runs it on Megatron-Bridge itself."""

import ast

import pytest

from cuvee.releases.catalog import open_release
from cuvee.releases.usage import usages
from tests.support.data import chat_rows, text_rows

BRIDGE = "In a Megatron-Bridge recipe, "
PACKS = "to fine-tune on the packs"
ROWS = "to fine-tune on the JSONL, with Bridge's own masks"


def printed(project, texts=False, **outputs):
    project.write("chat.jsonl", [*chat_rows(20), {"messages": []}])
    sources = [{"path": "chat.jsonl", "content_field": "messages"}]
    if texts:
        sources.append(project.write("web.jsonl", text_rows(20)).name)
    project.blend(*sources, outputs=outputs)
    return {one.title: one.text for one in usages(open_release(project.build().store, "mix"))}


@pytest.mark.parametrize(
    ("given", "purposes"),
    [
        ({}, ["to pre-train"]),
        ({"masks": {}}, ["to pre-train, without the masks"]),
        ({"jsonl": {}}, [ROWS]),
        ({"jsonl": {}, "packed": {"length": 300}}, [PACKS, ROWS]),
        ({"jsonl": {}, "texts": True}, ["to pre-train"]),
        ({"jsonl": {"columns": "text"}}, ["to pre-train"]),
    ],
    ids=str,
)
def test_bridge_is_offered_only_what_it_can_read(project, given, purposes):
    titles = [title for title in printed(project, **given) if title.startswith(BRIDGE)]
    assert titles == [BRIDGE + purpose for purpose in purposes]


def test_the_terminal_shows_python_that_can_be_pasted(project):
    found = printed(project, packed={"length": 300, "format": ["npy", "parquet"]})
    shown = project.cuvee("inspect", "mix").stdout
    for title in (BRIDGE + PACKS, "In Python"):
        assert f"{title}:\n\n{found[title]}\n" in shown
    config = ast.parse(found[BRIDGE + PACKS]).body[-1]
    assert ast.unparse(config).startswith("cfg.dataset = GPTSFTDatasetConfig(seq_length=300,")
    arguments = found["NeMo's `PackedSequenceSpecs`"]
    nemo = ast.parse(f"specs({arguments})").body[0].value
    assert [one.arg for one in nemo.keywords] == [
        "packed_sequence_size",
        "packed_train_data_path",
        "packed_metadata_path",
    ]


def test_rows_warn_that_bridge_would_train_on_masked_reasoning(project):
    assert "#" not in printed(project, jsonl={})[BRIDGE + ROWS]
    script = printed(project, jsonl={}, masks={"reasoning": False})[BRIDGE + ROWS]
    assert "# Bridge will train on the reasoning" in script
