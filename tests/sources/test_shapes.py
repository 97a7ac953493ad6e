"""Each shape of conversation gives the tokens of its plain form."""

import json

import pytest

from cuvee.core.errors import SourceError
from tests.support.data import parquet, table, turn
from tests.support.project import reference

CALL = {"name": "tides", "arguments": {"port": "Oban"}}
TOOLS = [{"type": "function", "function": {"name": "tides"}}]
PLAIN = [turn("system", "Be brief."), turn("user", "When?"), turn("assistant", "Six.")]
THOUGHT = [*PLAIN[:2], turn("assistant", "<think>\nHm.\n</think>\nSix.")]
CALLING = [
    PLAIN[1],
    turn("assistant", "", tool_calls=[{"type": "function", "function": CALL}]),
    turn("tool", '{"at": 6}'),
    PLAIN[2],
]


def parts(*typed):
    return [{"type": kind, "value": value} for kind, value in typed]


def sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


SHAPES = {
    "sharegpt": (
        CALLING,
        {
            "conversations": sharegpt(
                ("human", "When?"),
                ("function_call", json.dumps(CALL)),
                ("observation", '{"at": 6}'),
                ("gpt", "Six."),
            )
        },
        {},
    ),
    "typed parts": (
        CALLING,
        {
            "messages": [
                turn("user", parts(("text", "Wh"), ("text", "en?"))),
                turn("assistant", parts(("tool_call", json.dumps(CALL)))),
                turn("tool", {"at": 6}),
                turn("Assistant", [{"type": "output_text", "text": "Six."}]),
            ]
        },
        {},
    ),
    "tool use blocks": (
        CALLING,
        {
            "messages": [
                PLAIN[1],
                turn(
                    "assistant", [{"type": "tool_use", "name": "tides", "input": CALL["arguments"]}]
                ),
                turn("user", [{"type": "tool_result", "content": '{"at": 6}'}]),
                PLAIN[2],
            ]
        },
        {},
    ),
    "function_call": (
        CALLING,
        {
            "messages": [
                PLAIN[1],
                turn("assistant", None, function_call=CALL),
                turn("function", '{"at": 6}'),
                PLAIN[2],
            ]
        },
        {},
    ),
    "typed reasoning": (
        THOUGHT,
        {
            "messages": [
                *PLAIN[:2],
                turn("assistant", parts(("reasoning", "Hm."), ("text", "Six."))),
            ]
        },
        {},
    ),
    "reasoning alias": (THOUGHT, {"messages": [*PLAIN[:2], PLAIN[2] | {"thinking": "Hm."}]}, {}),
    "a JSON string": (CALLING, {"messages": json.dumps(CALLING)}, {}),
    "JSON strings": (PLAIN, {"messages": [json.dumps(message) for message in PLAIN]}, {}),
    "llama-nemotron": (
        PLAIN,
        {"input": [PLAIN[1]], "output": "Six.", "system_prompt": "Be brief.", "reasoning": "off"},
        {"content_field": "input"},
    ),
    "prompt and response": (
        PLAIN,
        {"prompt": "When?", "response": "Six.", "system": "Be brief."},
        {},
    ),
    "prompt and completion turns": (PLAIN, {"prompt": PLAIN[:2], "completion": PLAIN[2:]}, {}),
    "alpaca": (
        [turn("user", "Add.\n\n2 and 4"), turn("assistant", "6")],
        {"instruction": "Add.", "input": "2 and 4", "output": 6},
        {},
    ),
    "llama-nemotron in a string": (
        PLAIN,
        {"input": json.dumps(PLAIN[:2]), "output": "Six."},
        {"content_field": "input"},
    ),
    "a prompt in a string": (PLAIN, {"input": json.dumps(PLAIN[:2]), "output": "Six."}, {}),
    "encoded twice": (PLAIN, {"messages": json.dumps(json.dumps(PLAIN))}, {}),
    "wrapped in a string": (PLAIN, {"messages": json.dumps({"messages": PLAIN})}, {}),
    "system as parts": (PLAIN, {"messages": PLAIN[1:], "system": parts(("text", "Be brief."))}, {}),
    "empty reasoning beside real": (
        THOUGHT,
        {"messages": [*PLAIN[:2], PLAIN[2] | {"reasoning_content": "", "reasoning": "Hm."}]},
        {},
    ),
    "dolly": (
        [turn("user", "When?\n\nIt is six."), PLAIN[2]],
        {"instruction": "When?", "context": "It is six.", "response": "Six."},
        {},
    ),
    "alpaca with history": (
        [*PLAIN[1:], turn("user", "Double.\n\n4"), turn("assistant", "8")],
        {"instruction": "Double.", "input": 4, "output": "8", "history": [["When?", "Six."]]},
        {},
    ),
    "mapped columns": (
        THOUGHT,
        {"q": "When?", "a": "Six.", "why": "Hm.", "rules": "Be brief.", "system": "not this"},
        {"content_field": "q", "columns": {"response": "a", "reasoning": "why", "system": "rules"}},
    ),
    "mapped keys": (
        PLAIN,
        {"log": [{"who": m["role"], "said": m["content"]} for m in PLAIN]},
        {"content_field": "log", "columns": {"role": "who", "content": "said"}},
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(project, name):
    plain, row, source = SHAPES[name]
    built = project.build_file(
        [row | {"tools": json.dumps(TOOLS)}], **{"content_field": "messages"} | source
    )
    expected = reference(project.tokenizer).apply_chat_template(plain, tools=TOOLS)["input_ids"]
    assert (built.documents(), built.rows["changed"]) == ([expected], {})


def test_conversations_in_other_formats(project):
    expected = project.build_file([{"messages": PLAIN}], content_field="messages").documents()
    files = {
        "a.csv": table([["messages"], [json.dumps(PLAIN)]]),
        "b.csv": table([["System", "Prompt", "Response"], ["Be brief.", "When?", "Six."]]),
        "c.parquet": parquet([{"system": "Be brief.", "question": "When?", "answer": "Six."}]),
    }
    for name, content in files.items():
        assert project.build_file(content, name, content_field="messages").documents() == expected


def test_text_that_looks_like_json_stays_text(project):
    text = json.dumps(PLAIN)
    assert project.build_file([{"text": text, "output": "x"}]).texts() == [text]
    assert project.build_file(
        [{"prompt": "a", "response": "b"}], content_field="prompt"
    ).texts() == ["a"]


@pytest.mark.parametrize("key", ["reasoning", "system", "tools"])
def test_a_mapped_column_that_no_row_has_is_an_error(project, key):
    value = TOOLS if key == "tools" else "Be brief."
    rows = [{"q": "When?", "a": "Six.", "extra": value}, {"q": "Where?", "a": "Here."}]
    built = project.build_file(rows, content_field="q", columns={"response": "a", key: "extra"})
    assert built.rows["changed"] == {f"null_{key}": 1}
    with pytest.raises(SourceError, match="has no `extar` in any kept row"):
        project.build_file(rows, content_field="q", columns={"response": "a", key: "extar"})
