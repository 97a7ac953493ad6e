"""The values that minijinja holds, compares and prints as Python does."""

from typing import Any

from cuvee.core.utf8 import require_unicode

# In characters, of a row or of a value made from it. Each look-up copies a string into minijinja,
# so this bounds the cost of one. On a larger row, jinja2's share of the time is small.
LARGEST_PLAIN = 2**17
# Up to here, an integer is exact as a float too.
_LARGEST_INTEGER = 2**53
# Below this, Python prints a float with an exponent, and minijinja does not.
_SMALLEST_FLOAT = 1e-4


class GiveUpError(Exception):
    """minijinja might not do as jinja2 does, so the row is left to jinja2."""


def require_plain(value: Any, room: int = LARGEST_PLAIN) -> int:
    """Give up unless a value is JSON on which the engines agree, and fits in `room`.

    Returns the room that is left. A lone surrogate raises `UnicodeEncodeError`.
    """
    kind = type(value)
    if kind is str:
        room -= len(value)
        require_unicode(value)
    elif kind is dict:
        for key, item in value.items():
            if type(key) is not str or not key.isascii():
                room = _require_text(key, room)
            room -= len(key) + 1
            # Most items are ASCII text, and a call for each would double the cost.
            if type(item) is str and item.isascii():
                room -= len(item)
            else:
                room = require_plain(item, room)
    elif kind is list:
        for item in value:
            room = require_plain(item, room - 1)
    elif not _is_plain_scalar(value):
        raise GiveUpError
    if room < 0:
        raise GiveUpError
    return room


def require_plain_row(messages: list[dict[str, Any]], tools: Any, variables: Any) -> bool:
    """Likewise for a whole row, whose roles must be texts. Says whether all its contents are."""
    room, has_texts = LARGEST_PLAIN, True
    for message in messages:
        role, content = message["role"], message.get("content")
        if type(role) is not str:
            raise GiveUpError
        if type(content) is not str:
            has_texts = False
        elif len(message) == 2 and role.isascii():
            # The usual message, without a walk over its keys.
            room = require_plain(content, room - len(role) - 1)
            continue
        room = require_plain(message, room)
    if tools or variables:
        require_plain([tools, variables], room)
    return has_texts


def _require_text(key: object, room: int) -> int:
    if type(key) is not str:
        raise GiveUpError
    return require_plain(key, room)


def _is_plain_scalar(value: object) -> bool:
    if type(value) is int:
        return abs(value) <= _LARGEST_INTEGER
    if type(value) is float:
        return value == 0 or _SMALLEST_FLOAT <= abs(value) < _LARGEST_INTEGER
    return value is None or type(value) is bool
