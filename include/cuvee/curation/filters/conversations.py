"""Checks of a conversation's form. A text passes them all."""

from itertools import pairwise
from typing import Any

from cuvee.curation.sample import Sample
from cuvee.sources.conversations.messages import function_of, parsed
from cuvee.spec.curation import ReasoningFormat, ToolCalls, TurnOrder
from cuvee.spec.reasons import Dropped

_EMPTY_THOUGHTS = ("<think></think>", "<think>\n</think>", "<think>\n\n</think>")
_MAY_FOLLOW = {
    "start": ("system", "user"),
    "system": ("system", "user"),
    "user": ("assistant",),
    "assistant": ("user", "tool"),
    "tool": ("tool", "assistant"),
}
_SAME_AS = {"developer": "system", "ipython": "tool"}


def reasoning_format(settings: ReasoningFormat, sample: Sample) -> str | None:
    if not sample.messages:
        return None
    answer, earlier = sample.answer, sample.messages[: sample.last_answer]
    opens, closes = "<think>" in answer, "</think>" in answer
    if any(tags in answer for tags in _EMPTY_THOUGHTS):
        return "empty_think"
    asks_for_box = any("\\boxed" in turn["content"] for turn in earlier if turn["role"] != "system")
    if settings.boxed and asks_for_box and "\\boxed" not in answer:
        return "missing_boxed"
    if opens and not closes:
        return "unclosed_think"
    if sample.thinks:
        return None if opens else "missing_think"
    return "unexpected_think" if closes else None


def turn_order(_: TurnOrder, sample: Sample) -> str | None:
    if not sample.messages:
        return None
    roles = _roles(sample)
    for before, role in pairwise(["start", *roles]):
        if role == "start" or role not in _MAY_FOLLOW:
            return f"unknown_role: {role}"
        if role not in _MAY_FOLLOW[before]:
            return f"out_of_order: {role} after {before}"
    for role, turn in zip(roles, sample.messages, strict=True):
        if role in ("user", "assistant") and not (
            turn["content"].strip() or turn.get("tool_calls")
        ):
            return f"empty_turn: {role}"
    return None if roles[-1] == "assistant" else "no_last_answer"


def tool_calls(_: ToolCalls, sample: Sample) -> str | None:
    schemas = {str(function_of(tool).get("name")): function_of(tool) for tool in sample.tools or ()}
    calls = results = 0
    for role, turn in zip(_roles(sample), sample.messages, strict=True):
        if role == "tool":
            # Some datasets answer several calls in one turn, so fewer results are no fault.
            if (results := results + 1) > calls:
                return "result_without_call"
            continue
        if calls and not results:
            return "call_without_result"
        calls, results = len(turn.get("tool_calls", ())), 0
        for call in turn.get("tool_calls", ()) if schemas else ():
            if problem := _against_schema(function_of(call), schemas):
                return problem
    return None


def _roles(sample: Sample) -> list[str]:
    return [_SAME_AS.get(role, role) for role in (str(turn["role"]) for turn in sample.messages)]


def _against_schema(call: dict[str, Any], schemas: dict[Any, dict[str, Any]]) -> str | None:
    if call["name"] not in schemas:
        return f"unknown_tool: {call['name']}"
    arguments = parsed(call.get("arguments") or {}, Dropped.INVALID_TOOL_CALL)
    parameters = schemas[call["name"]].get("parameters")
    if not (isinstance(arguments, dict) and isinstance(parameters, dict)):
        return None
    required, known = parameters.get("required"), parameters.get("properties")
    for name in required if isinstance(required, list) else ():
        if str(name) not in arguments:
            return f"missing_argument: {name}"
    is_closed = isinstance(known, dict) and not parameters.get("additionalProperties")
    unknown = [str(name) for name in arguments if is_closed and name not in (known or ())]
    return f"unknown_argument: {unknown[0]}" if unknown else None
