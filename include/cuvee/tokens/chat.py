"""Renders chat templates as `apply_chat_template` does, without importing transformers.

Templates are untrusted code, so they run in Jinja's sandbox. Each snapshot is checked against
transformers itself when it is made.
"""

import json
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from cuvee.tokens.sandbox import Sandbox
from cuvee.tokens.time_limit import DEADLINE, Deadline, limit_loops
from cuvee.tokens.turns import ON_MARK, mark_turns

Messages = list[dict[str, Any]]
# A message's number, and the start and end of the text that was printed for it.
Turn = tuple[int, int, int]


class ChatRenderer:
    def __init__(self, templates: dict[str, str], named_tokens: dict[str, str], today: date):
        environment = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {
            "raise_exception": _raise_exception,
            "strftime_now": lambda pattern: today.strftime(pattern),
        }
        self._environment = environment
        self._sources = (templates["default"], templates.get("tool_use") or templates["default"])
        self._templates = self._compiled(with_marks=False)
        self._variables = {**environment.globals, **named_tokens, "documents": None}

    def render(self, messages: Messages, tools: Messages | None, prompt: bool = False) -> str:
        """With `prompt`, the text ends by opening the assistant's turn."""
        given = {"messages": _aliased(messages), "add_generation_prompt": prompt}
        return "".join(self._pieces(self._templates, tools, given))

    def render_turns(self, messages: Messages, tools: Messages | None) -> tuple[str, list[Turn]]:
        """The same text, and what was printed for each message."""
        aliased = _aliased(messages)
        numbers = {id(message): number for number, message in enumerate(aliased)}
        pieces: list[str] = []
        marks: list[tuple[int | None, int]] = []
        given = {
            "messages": aliased,
            "add_generation_prompt": False,
            ON_MARK: lambda item: marks.append((numbers.get(id(item)), len(pieces))),
        }
        for piece in self._pieces(self._marked_templates, tools, given):
            pieces.append(piece)
        ends = [0, *accumulate(map(len, pieces))]
        return "".join(pieces), [
            (number, ends[first], ends[stop])
            for (number, first), (_, stop) in pairwise(marks)
            if number is not None and ends[first] < ends[stop]
        ]

    @cached_property
    def _marked_templates(self) -> list[Template]:
        return self._compiled(with_marks=True)

    def _compiled(self, with_marks: bool) -> list[Template]:
        """The templates for rows without and with tools, which are most often the same."""
        environment, compiled = self._environment, {}
        for source in set(self._sources):
            tree = environment.parse(source)
            limit_loops(environment, tree)
            if with_marks:
                mark_turns(environment, tree)
            tree.set_environment(environment)
            compiled[source] = environment.from_string(tree)
        return [compiled[source] for source in self._sources]

    def _pieces(
        self, templates: list[Template], tools: Messages | None, given: dict[str, Any]
    ) -> Iterator[str]:
        template = templates[tools is not None]
        # `render` would merge the globals anew for every row.
        variables = {**self._variables, **given, "tools": tools, DEADLINE: Deadline()}
        context = template.new_context(variables, shared=True)
        return template.root_render_func(context)


def _aliased(messages: Messages) -> Messages:
    """Some templates look for the reasoning under `thinking`."""
    return [
        {"thinking": message["reasoning_content"], **message}
        if "reasoning_content" in message
        else message
        for message in messages
    ]


class _GenerationTag(Extension):
    """`{% generation %}` marks what the assistant says, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
