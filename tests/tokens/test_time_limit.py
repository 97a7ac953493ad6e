"""A chat template is a program, and one that does not end must fail the build."""

from datetime import date

import pytest

from cuvee.core.errors import TokenizerError
from cuvee.tokens.chat import ChatRenderer
from tests.support.data import TEMPLATE, chat_rows, turn

NESTED = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
ENDLESS = {
    "nested loops": NESTED,
    "no calls": "{% set r = range(99999) %}" + NESTED.replace("range(99999)", "r"),
    "a slow condition": "{% set r = range(99999) | list %}"
    "{% for a in r if r | sort | length < 0 %}{% endfor %}",
    "macros": "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}"
    "{{ f(80) }}",
    "a recursive loop": "{% for a in [1, 2] recursive %}"
    "{% if loop.depth < 60 %}{{ loop([1, 2]) }}{% endif %}{% endfor %}",
    "a power": "{{ 9 ** (9 ** 12) }}",
    "a product": "{{ 'a' * 10 ** 12 }}",
}
# Each doubles a value 24 times, so that a missing check fails the test and not the machine.
LOOP = "{% set ns = namespace(s='ab', l=[0]) %}{% for _ in range(24) %}BODY{% endfor %}"
MACRO = "{% macro f(s, n) %}{% if n %}{{ CALL }}{% endif %}{% endmacro %}{{ f('ab', 24) }}"
GROWING = {
    "~": LOOP.replace("BODY", "{% set ns.s = ns.s ~ ns.s %}"),
    "+": LOOP.replace("BODY", "{% set ns.s = ns.s + ns.s %}"),
    "%": LOOP.replace("BODY", "{% set ns.s = '%s%s' % (ns.s, ns.s) %}"),
    "a list": LOOP.replace("BODY", "{% set ns.l = ns.l + ns.l %}"),
    "a filter": LOOP.replace("BODY", "{% set ns.s = [ns.s, ns.s] | join %}"),
    "a method": LOOP.replace("BODY", "{% set ns.s = ns.s.replace('a', 'aa') %}"),
    "a condition": LOOP.replace("BODY", "{% set ns.s = ns.s ~ ns.s if ns.s else '' %}"),
    "a block": LOOP.replace("BODY", "{% set ns.s %}{{ ns.s }}{{ ns.s }}{% endset %}"),
    "no loop": "{% set s = 'ab' %}" + "{% set s = s ~ s %}" * 24,
    "with": "{% set s = 'ab' %}" + "{% with s = s ~ s %}" * 24 + "{% endwith %}" * 24,
    "an argument": MACRO.replace("CALL", "f(s ~ s, n - 1)"),
    "a keyword": MACRO.replace("CALL", "f(s=s ~ s, n=n - 1)"),
    "the text": "{% set s = 'a' * 100000 %}" + LOOP.replace("BODY", "{{ s }}"),
}


@pytest.fixture
def small_values(monkeypatch):
    monkeypatch.setattr("cuvee.tokens.time_limit.LARGEST_VALUE", 2**20)


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr("cuvee.tokens.time_limit.RENDER_SECONDS", 0.2)


def renderer(template):
    return ChatRenderer({"default": template}, {}, date(2024, 7, 26))


@pytest.mark.parametrize("name", ENDLESS)
def test_a_rendering_ends(short_limit, name):
    endless = renderer(ENDLESS[name])
    for render in (endless.render, endless.render_turns):
        with pytest.raises(TokenizerError, match="on one conversation"):
            render([turn("user", "Hello")], None)


@pytest.mark.parametrize("name", GROWING)
def test_a_value_cannot_keep_growing(small_values, name):
    growing = renderer(GROWING[name])
    for render in (growing.render, growing.render_turns):
        with pytest.raises(TokenizerError, match="makes a value of more than 1 MiB"):
            render([turn("user", "Hello")], None)


def test_a_huge_conversation_may_make_huge_values(small_values):
    template = (
        "{% set a = '<' ~ messages[0].content %}{% set b | upper %}{{ a }}>{% endset %}{{ b }}"
    )
    content = "a" * 2**22
    assert renderer(template).render([turn("user", content)], None) == f"<{content.upper()}>"


def test_a_doubling_template_fails_the_build_under_the_stated_limit(project):
    project.write("template.jinja", GROWING["~"].replace("24", "27") + TEMPLATE)
    blend = {"chat_template": "template.jinja"}
    with pytest.raises(TokenizerError, match="the chat template makes a value of more than 64 MiB"):
        project.build_file(chat_rows(1), content_field="messages", blend=blend)


def test_loops_and_arithmetic_are_as_they_were():
    template = (
        "{% for m in messages if m.content %}{{ loop.index }}/{{ loop.length }}{{ loop.last }}"
        "{{ loop.nextitem is defined }} {% endfor %}"
        "{% for x in missing %}{% else %}none{% endfor %}"
        "{{ '=' * 3 }}{{ 2 ** 10 * 1.5 }}{{ 2 * [0] }}"
    )
    text = renderer(template).render([turn("user", "a"), turn("user", ""), turn("user", "b")], None)
    assert text == "1/2FalseTrue 2/2TrueFalse none===1536.0[0, 0]"


@pytest.mark.parametrize("outputs", [{}, {"masks": {}}])
def test_the_first_row_past_the_limit_fails_the_build(project, short_limit, outputs):
    trap = f"{{% if messages[0].content == 'trap' %}}{NESTED}{{% endif %}}"
    project.write("template.jinja", trap + TEMPLATE)
    rows = chat_rows(2000)
    for row in rows[3:]:
        row["messages"][0]["content"] = "trap"
    blend = {"chat_template": "template.jinja", "outputs": outputs}
    with pytest.raises(TokenizerError, match=r"data\.jsonl: the chat template ran for more than"):
        project.build_file(rows, content_field="messages", blend=blend)


@pytest.mark.full
def test_a_template_that_never_ends_fails_under_the_stated_limit(project):
    project.write("template.jinja", NESTED)
    blend = {"chat_template": "template.jinja"}
    with pytest.raises(TokenizerError, match="the chat template ran for more than 5 s"):
        project.build_file(chat_rows(1), content_field="messages", blend=blend)
