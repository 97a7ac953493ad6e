"""Checks that a turn's answer and its calls reached the text that was printed for it."""

import json
import re
from json.encoder import encode_basestring

from cuvee.sources.conversations.messages import Message, function_of
from cuvee.spec.reasons import Dropped, RowError
from cuvee.tokens.habits import TemplateHabits
from cuvee.tokens.thoughts import THINK_TAGS

NEEDLE_LENGTH = 48
# No way of quoting or escaping a value changes these characters.
_WORD = re.compile(r"[A-Za-z0-9]{1,48}")


def require_whole(number: int, message: Message, said: str, habits: TemplateHabits) -> None:
    """Drop the row of a trained turn that would teach something other than it says."""
    if "tool_calls" in message and (fault := call_fault(message, said, habits)):
        raise RowError(Dropped.TOOL_CALL_OMITTED, f"the chat template {fault} (turn {number})")
    answer = message["content"].rpartition(THINK_TAGS[1])[2].strip()
    needles = (answer[-NEEDLE_LENGTH:], answer[:NEEDLE_LENGTH], _before_quoted_tags(message))
    if not all(_has(said, needle) for needle in needles):
        lost = "the words beside a call" if "tool_calls" in message else "an answer"
        detail = f"the chat template leaves out {lost} (turn {number})"
        raise RowError(Dropped.ANSWER_OMITTED, detail)


def _before_quoted_tags(message: Message) -> str:
    """The first words of an answer that only quotes the tags of reasoning, or else nothing.

    Templates that split the content at those tags lose these words.
    """
    opening, closing = THINK_TAGS
    before, is_closed, _ = message["content"].partition(closing)
    # Alone, a closing tag ends reasoning that the prompt has opened.
    if not is_closed or opening not in before:
        return ""
    return str(before.partition(opening)[0].strip()[:NEEDLE_LENGTH])


def _has(said: str, needle: str) -> bool:
    """Whether the text has these words, perhaps escaped as JSON or with other white space."""
    if needle in said:
        return True
    if encode_basestring(needle)[1:-1] in said or json.dumps(needle)[1:-1] in said:
        return True
    return "".join(needle.split()) in "".join(said.split())


def call_fault(message: Message, said: str, habits: TemplateHabits, near: int = 0) -> str | None:
    """Say what the template did to a turn's calls, unless `said` has each of them rightly.

    They are looked for from `near` first, so that a long text is not searched for every call.
    """
    calls = message["tool_calls"]
    if habits.omits_calls:
        return "does not print a tool call"
    if habits.omits_later_calls and len(calls) > 1:
        return "prints only the first tool call of a turn"
    names: dict[str, int] = {}
    for call in calls:
        function = function_of(call)
        names[function["name"]] = names.get(function["name"], 0) + 1
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            for value in arguments.values():
                if type(value) in (str, int) and not _occurs(str(value), 1, said, near):
                    return "leaves out a tool call, or one of its arguments"
        elif arguments and isinstance(arguments, str) and habits.escapes_arguments:
            return "encodes the arguments of a tool call twice"
    for name, times in names.items():
        if not _occurs(name, times, said, near):
            return "leaves out a tool call"
    return None


def _occurs(value: str, times: int, text: str, near: int) -> bool:
    """Whether a text has the first word of a value at least that many times."""
    found = _WORD.search(value)
    if found is None:
        return True
    word, position, lacking = found[0], near, times
    while lacking and (position := text.find(word, position)) >= 0:
        lacking, position = lacking - 1, position + len(word)
    return not lacking or text.count(word) >= times
