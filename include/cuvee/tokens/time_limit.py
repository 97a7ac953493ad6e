"""Ends a rendering that would go on for ever. Jinja's sandbox bounds neither time nor size.

A template can repeat work only by a loop or a call, so those look at the clock. Signals would be
simpler, but they belong to the program that uses Cuvee, and to its main thread.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from jinja2 import Environment, nodes, pass_context
from jinja2.runtime import Context

from cuvee.core.errors import TokenizerError

# Of CPU time, for one conversation. Stock templates take under a millisecond.
RENDER_SECONDS = 5
_LARGEST_PRODUCT = 2**26
_LARGEST_POWER_BITS = 2**16
# With a space, so that no template can name it.
DEADLINE = "the deadline"


class RenderLimitError(TokenizerError):
    """Fails the build, because a template that does this would do it for row after row."""


class Deadline:
    def __init__(self) -> None:
        self._cpu_end = time.thread_time() + RENDER_SECONDS
        # CPU time is slow to ask for, and cannot run out before this.
        self._wall_end = time.monotonic() + RENDER_SECONDS

    def check(self) -> None:
        if time.monotonic() > self._wall_end and time.thread_time() > self._cpu_end:
            raise _past_limit(f"ran for more than {RENDER_SECONDS} s")


def limit_loops(environment: Environment, tree: nodes.Template) -> None:
    """The template's context then needs a `Deadline` under `DEADLINE`."""
    environment.filters[DEADLINE] = _until_deadline
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, DEADLINE, [], [], None, None, lineno=loop.lineno)


def check_deadline(context: Context) -> None:
    if deadline := context.parent.get(DEADLINE):
        deadline.check()


def require_small_result(operator: str, left: Any, right: Any) -> None:
    """One `*` or `**` could take hours or all memory, with no clock looked at in between."""
    if operator == "**" and isinstance(left, int) and isinstance(right, int):
        is_too_large = abs(left) > 1 and left.bit_length() * right > _LARGEST_POWER_BITS
    elif operator == "*" and isinstance(left, int) and isinstance(right, int):
        is_too_large = left.bit_length() + right.bit_length() > _LARGEST_POWER_BITS
    else:
        items, times = (right, left) if isinstance(left, int) else (left, right)
        is_repeat = isinstance(items, str | list | tuple) and isinstance(times, int)
        is_too_large = is_repeat and len(items) * times > _LARGEST_PRODUCT
    if is_too_large:
        raise _past_limit(f"makes a huge value with `{operator}`")


@pass_context
def _until_deadline(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    check = context.parent[DEADLINE].check
    for item in items:
        check()
        yield item


def _past_limit(problem: str) -> RenderLimitError:
    hint = "correct the template; or, if a conversation is huge, drop it with `max_record_size`"
    return RenderLimitError(f"the chat template {problem} on one conversation", hint)
