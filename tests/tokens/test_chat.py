import json
import weakref
from datetime import date

import pytest
from jinja2.exceptions import SecurityError, UndefinedError

from cuvee.core.process_state import gc_deferred
from cuvee.tokens.chat import ChatRenderer
from tests.support.data import chat_rows, parquet, turn
from tests.support.project import reference

ASK = turn("user", "When is high tide?")
TOOLS = [{"type": "function", "function": {"name": "tides", "parameters": {"type": "object"}}}]


def calling(arguments):
    call = {"type": "function", "function": {"name": "tides", "arguments": arguments}}
    return turn("assistant", None, tool_calls=[call])


@pytest.fixture
def chat(project):
    def chat(*rows, **source):
        rows = [row if isinstance(row, dict) else {"messages": row} for row in rows]
        return project.build_file(rows, content_field="messages", **source)

    return chat


@pytest.mark.parametrize(
    ("mode", "said", "changed"),
    [
        ("inline", "<think>\nLook it up.\n</think>\nAt six.", {}),
        ("strip", "At six.", {"reasoning_stripped": 1}),
        ("native", "[Look it up.]At six.", {}),
    ],
)
def test_reasoning_modes(chat, mode, said, changed):
    answer = turn("assistant", "At six.", reasoning_content="Look it up.")
    built = chat([ASK, answer], reasoning_content=mode)
    assert built.texts() == [f"user\nWhen is high tide?\nassistant\n{said}\n"]
    assert built.rows["changed"] == changed


def test_tools_and_calls_equal_transformers(chat, project):
    arguments = {"port": "Tromsø <b>", "id": 2**70, "depth": 1e-7}
    clean = [
        ASK,
        calling(arguments) | {"content": ""},
        turn("tool", "6"),
        turn("assistant", "Six."),
    ]
    as_strings = [ASK, calling(json.dumps(arguments)), *clean[2:]]
    built = chat(
        {"messages": clean, "tools": TOOLS}, {"messages": as_strings, "tools": json.dumps(TOOLS)}
    )
    expected = reference(project.tokenizer).apply_chat_template(clean, tools=TOOLS)["input_ids"]
    assert built.documents() == [expected, expected]


def test_parquet_padding_does_not_reach_the_template(project):
    rows = [{"messages": [ASK, calling({name: "x"})]} for name in ("port", "day")]
    from_jsonl = project.build_file(rows, content_field="messages").documents()
    built = project.build_file(parquet(rows), "a.parquet", content_field="messages")
    assert built.documents() == from_jsonl


def test_unusable_conversations_are_dropped_by_reason(chat):
    built = chat(
        *chat_rows(1),
        [],
        [ASK],
        [ASK, calling("{'port': 1}")],
        [ASK, {"content": "who?"}],
        [turn("user", [{"type": "image_url"}]), turn("assistant", "A cat.")],
        [ASK, turn("assistant", "harbour " * 400)],
        max_sequence_length=300,
    )
    assert built.rows["kept"] == 1
    assert built.rows["dropped"] == {
        "empty": 1,
        "invalid_conversation": 2,
        "invalid_tool_call": 1,
        "no_assistant_turn": 1,
        "too_long": 1,
    }


def test_what_a_template_leaves_out_is_counted(chat, project):
    early = turn("assistant", "At six.", reasoning_content="Look it up.")
    built = chat([ASK, early, ASK, turn("assistant", "Still <|end|>")], reasoning_content="native")
    assert built.rows["changed"] == {"reasoning_omitted": 1, "special_token_in_text": 1}
    project.write(
        "t.jinja", "{% for m in messages if m.role != 'tool' %}{{ m.content }}{% endfor %}"
    )
    row = {"messages": [ASK, calling({}), turn("tool", "06:40")], "tools": TOOLS}
    built = chat(row, blend={"chat_template": "t.jinja"})
    assert built.rows["changed"] == {
        "content_omitted": 1,
        "tool_calls_omitted": 1,
        "tools_omitted": 1,
    }
    assert "template leaves something out" in " ".join(built.result.warnings)


def test_templates_see_a_constant_date_and_may_refuse_a_row(chat, project):
    template = (
        "{{ raise_exception('too many') if messages | length > 2 }}{{ strftime_now('%Y-%m-%d') }}"
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}"
    )
    project.write("t.jinja", template)
    answer = turn("assistant", "Six.")
    built = chat([ASK, answer], [ASK, ASK, answer], blend={"chat_template": "t.jinja"})
    assert built.texts() == ["2024-07-26When is high tide?Six."]
    assert built.rows["dropped"] == {"template_error": 1}


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ messages[0].__class__.__name__ }}",
        "{{ messages[0].content.__class__.__name__ }}",
        "{{ messages.pop() }}",
        "{{ messages[0].clear() }}",
        "{{ raise_exception.__globals__.json }}",
        "{{ '{0.__class__.__name__}'.format(messages) }}",
        "{{ dict.clear(messages[0]) }}",
        "{% set n = namespace(__html__=1) %}",
    ],
)
def test_templates_stay_in_the_sandbox(template):
    renderer = ChatRenderer({"default": template}, {}, date(2024, 1, 1))
    with pytest.raises((SecurityError, UndefinedError)):
        renderer.render([dict(ASK)], None)


def test_special_tokens_in_calls_and_schemas_are_counted(project):
    schema = {"type": "function", "function": {"name": "<|eod|>"}}
    rows = [
        {"messages": [ASK, calling({"port": "<|eod|>"})]},
        {"messages": [ASK, calling({})], "tools": [schema]},
        {"messages": [ASK, calling({})], "tools": TOOLS},
    ]
    built = project.build_file(rows, content_field="messages")
    assert built.rows["changed"] == {"special_token_in_text": 2}


def test_a_macro_does_not_keep_a_row_until_garbage_is_collected():
    class Message(dict):
        """A plain dict cannot have a weak reference."""

    template = "{% macro say(m) %}{{ m.content }}{% endmacro %}{{ say(messages[0]) }}"
    renderer = ChatRenderer({"default": template}, {}, date(2024, 7, 26))
    messages = [Message(ASK)]
    row = weakref.ref(messages[0])
    with gc_deferred():
        assert renderer.render(messages, None) == ASK["content"]
        messages.clear()
        assert row() is None
