"""Recognises turns that are already messages, as most are, and spares them the full reading."""

from collections.abc import Collection
from itertools import permutations
from typing import Any

from cuvee.sources.conversations.messages import Message

PLAIN_ROLES = ("user", "assistant", "system", "tool")


def _plain_keys() -> frozenset[tuple[str, ...]]:
    """Each order of keys that reading would leave as it is. A template may print a whole turn."""
    orders = set()
    for others in ((), ("name",), ("tool_call_id",), ("name", "tool_call_id")):
        for order in permutations(("role", "content", *others)):
            for opening in (order, (*order, "reasoning_content")):
                orders |= {opening, (*opening, "tool_calls")}
    return frozenset(orders)


_PLAIN_KEYS = _plain_keys()


def plain_messages(turns: list[Any], roles: Collection[str]) -> list[Message] | None:
    """Copies of some turns, unless any has another role or needs more than copying."""
    messages: list[Message] = []
    for turn in turns:
        if type(turn) is not dict or tuple(turn) not in _PLAIN_KEYS:
            return None
        message = turn.copy()
        calls = message.pop("tool_calls", None)
        for value in message.values():
            if type(value) is not str:
                return None
        if message["role"] not in roles:
            return None
        if "tool_calls" in turn:
            # Calls that follow the assistant's own turn may have to join it.
            may_join = messages and messages[-1]["role"] == "assistant"
            if may_join or not _are_plain_calls(calls):
                return None
            message["tool_calls"] = [call.copy() for call in calls]
        messages.append(message)
    return messages


def _are_plain_calls(calls: Any) -> bool:
    if type(calls) is not list or not calls:
        return False
    for call in calls:
        function = call.get("function") if type(call) is dict else None
        if type(function) is not dict or type(function.get("name")) is not str:
            return False
        if type(function.get("arguments")) is not dict:
            return False
    return True
