"""Offers a row to the two quick renderers, and has jinja2 audit a share of what they render."""

from collections.abc import Callable
from typing import Any, TypeVar

from cuvee.tokens.chat import ChatRenderer, Messages, Variables
from cuvee.tokens.fast_templates.renderer import FastRenderer
from cuvee.tokens.replay.renderer import Replayer
from cuvee.tokens.turns import Turn

T = TypeVar("T")

# One row in so many is audited. Rows with tools are counted apart, as they take other branches.
AUDIT_INTERVAL = 256


class RenderMismatchError(Exception):
    """The audit caught a replay or minijinja rendering a row otherwise than jinja2."""


class GuardedRenderer:
    """Renders one part's rows quickly, under audit. Gives None for one that is left to jinja2."""

    def __init__(self, exact: ChatRenderer, replayer: Replayer, fast: FastRenderer) -> None:
        self._exact, self._replayer, self._fast = exact, replayer, fast
        self._counts = [0, 0]

    @property
    def fast_rows(self) -> int:
        """How many renderings it has made."""
        return sum(self._counts)

    def render(
        self, messages: Messages, tools: Messages | None, prompt: bool, variables: Variables
    ) -> str | None:
        """See `ChatRenderer.render`. Raises `RenderMismatchError` if the audit fails."""
        text: str | None
        if replayed := self._replayer.replay(messages, tools, prompt, variables, with_turns=False):
            text, is_new = replayed.text, replayed.is_first_use
        else:
            text, is_new = self._fast.render(messages, tools, prompt, variables), False
        if text is not None and (self._is_due(tools) or is_new):
            _audit(text, self._exact.render, messages, tools, prompt, variables)
        return text

    def render_turns(
        self, messages: Messages, tools: Messages | None, variables: Variables
    ) -> tuple[str, list[Turn]] | None:
        """See `ChatRenderer.render_turns`. Raises `RenderMismatchError` if the audit fails."""
        rendered: tuple[str, list[Turn]] | None
        if replayed := self._replayer.replay(messages, tools, False, variables, with_turns=True):
            rendered, is_new = (replayed.text, replayed.turns), replayed.is_first_use
        else:
            rendered, is_new = self._fast.render_turns(messages, tools, variables), False
        if rendered is not None and (self._is_due(tools) or is_new):
            _audit(rendered, self._exact.render_turns, messages, tools, variables)
        return rendered

    def _is_due(self, tools: Messages | None) -> bool:
        """Count a row, and say whether to audit it. The first always is."""
        kind = tools is not None
        self._counts[kind] += 1
        return (self._counts[kind] - 1) % AUDIT_INTERVAL == 0


def _audit(found: T, render: Callable[..., T], *arguments: Any) -> None:
    try:
        expected = render(*arguments)
    except MemoryError:
        raise
    except Exception as error:
        raise RenderMismatchError from error
    if found != expected:
        raise RenderMismatchError
