"""A chat template under some variables, with all that probing has shown of it."""

import json
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from cuvee.core.errors import TokenizerError
from cuvee.core.utf8 import require_unicode
from cuvee.spec.reasons import Dropped, RowError
from cuvee.tokens.answer_form import AnswerForm, answer_form
from cuvee.tokens.chat import ChatRenderer, Messages, Variables
from cuvee.tokens.fast_rendering import GuardedRenderer
from cuvee.tokens.fast_templates.renderer import FastRenderer
from cuvee.tokens.habits import TemplateHabits, template_habits
from cuvee.tokens.needs import (
    ReasoningNeeds,
    ToolNeeds,
    needs_system_role,
    reasoning_needs,
    spelling_of,
    tool_needs,
)
from cuvee.tokens.probing import Prober, answered
from cuvee.tokens.replay.renderer import Replayer
from cuvee.tokens.spelling import Spelling
from cuvee.tokens.time_limit import RenderLimitError
from cuvee.tokens.turns import Turn

T = TypeVar("T")

_MOST_PROBED = 256
_ANY_TEXT = "Variableprobe"


class Probed:
    """What a template does under some variables. Each thing is probed when it is first needed."""

    def __init__(self, prober: Prober, verbatim: bool) -> None:
        self.spelling = Spelling() if verbatim else spelling_of(prober)
        self._prober = replace(prober, spelling=self.spelling)

    @cached_property
    def reasoning_needs(self) -> ReasoningNeeds:
        """Where it wants reasoning."""
        return reasoning_needs(self._prober)

    @cached_property
    def tool_needs(self) -> ToolNeeds:
        """What it wants of schemas, calls and results."""
        return tool_needs(self._prober)

    @cached_property
    def needs_system_role(self) -> bool:
        """Whether it takes a developer's turn only as the system's."""
        return needs_system_role(self._prober)

    @cached_property
    def habits(self) -> TemplateHabits:
        """What it leaves out or repeats."""
        return template_habits(self._prober)

    @cached_property
    def answer_form(self) -> AnswerForm:
        """What it writes around an answer, for loss masks."""
        return answer_form(self._prober)


@dataclass(frozen=True, slots=True)
class ChatTemplate:
    """The template as one row meets it. An error in rendering is the row's."""

    renderer: ChatRenderer
    variables: Variables
    """The row's, as far as the template reads them."""
    probed: Probed
    fast: GuardedRenderer | None
    """Is offered each row before `renderer` is, and never a probe."""

    @property
    def answer_form(self) -> AnswerForm:
        """A template that hides its turns fails the build. Variables that do so drop their row."""
        try:
            return self.probed.answer_form
        except TokenizerError as error:
            if self.variables is None or isinstance(error, RenderLimitError):
                raise
            raise RowError(Dropped.MASK_UNDERIVABLE, error.message) from None

    def render(self, messages: Messages, tools: Messages | None, prompt: bool = False) -> str:
        """A conversation as text. `prompt` ends it with the start of an answer."""
        if self.fast and (text := self.fast.render(messages, tools, prompt, self.variables)):
            return text
        text = _as_row_error(self.renderer.render, messages, tools, prompt, self.variables)
        require_unicode(text)
        return text

    def render_turns(self, messages: Messages, tools: Messages | None) -> tuple[str, list[Turn]]:
        """A conversation as text, and where each turn lies in it."""
        if self.fast and (rendered := self.fast.render_turns(messages, tools, self.variables)):
            return rendered
        text, turns = _as_row_error(self.renderer.render_turns, messages, tools, self.variables)
        require_unicode(text)
        return text, turns


class ChatTemplates:
    """Gives each row its `ChatTemplate`. Rows whose variables act alike share their probes."""

    def __init__(self, renderer: ChatRenderer) -> None:
        self._renderer = renderer
        self._probed = lru_cache(maxsize=_MOST_PROBED)(self._probe)
        self._can_stand_in = lru_cache(maxsize=_MOST_PROBED)(self._try_stand_ins)
        self._plain: dict[bool, ChatTemplate] = {}
        self._replayer, self._fast = Replayer(renderer), FastRenderer(renderer)
        self._guarded: GuardedRenderer | None = None

    def with_quick_renderers(self) -> "ChatTemplates":
        """The same templates, faster, for a caller that answers a `RenderMismatchError`.

        They have an audit of their own, and share what has been probed and compiled.
        """
        other = copy(self)
        other._plain = {}
        other._guarded = GuardedRenderer(self._renderer, self._replayer, self._fast)
        return other

    @property
    def has_rendered_quickly(self) -> bool:
        """Whether a replay or minijinja has rendered any row."""
        return self._guarded is not None and self._guarded.fast_rows > 0

    def under(self, variables: Variables, verbatim: bool = False) -> ChatTemplate:
        """The template under a row's variables. `verbatim` gives it turns in the usual form."""
        renderer = self._renderer
        if variables:
            variables = {name: value for name, value in variables.items() if name in renderer.names}
        if not variables:
            if verbatim not in self._plain:
                probed = self._probed("{}", verbatim)
                self._plain[verbatim] = ChatTemplate(renderer, None, probed, self._guarded)
            return self._plain[verbatim]
        key = _as_key({name: self._stand_in(value) for name, value in variables.items()})
        if not self._can_stand_in(key):
            key = _as_key(variables)
        return ChatTemplate(renderer, variables, self._probed(key, verbatim), self._guarded)

    def _stand_in(self, value: Any) -> Any:
        """One value for all those that the template has no constant to tell apart by."""
        if not value or isinstance(value, bool):
            return value
        if isinstance(value, list):
            return [self._stand_in(value[0])]
        if isinstance(value, dict):
            names = self._renderer.constants
            return {name: self._stand_in(item) for name, item in value.items() if name in names}
        if isinstance(value, int | float):
            return value if value in self._renderer.constants else 1
        is_named = str(value).lower() in self._renderer.constants
        return value if is_named else _ANY_TEXT

    def _try_stand_ins(self, key: str) -> bool:
        """False if the template refuses the stand-ins, or prints one in or after the answer."""
        prober = Prober(self._renderer, json.loads(key))
        question, answer = answered()
        text = replace(prober, spelling=spelling_of(prober)).text([question, answer])
        return bool(text) and _ANY_TEXT not in text.partition(question["content"])[2]

    def _probe(self, key: str, verbatim: bool) -> Probed:
        return Probed(Prober(self._renderer, json.loads(key)), verbatim)


def _as_key(variables: dict[str, Any]) -> str:
    return json.dumps(variables, sort_keys=True, default=str)


def _as_row_error(render: Callable[..., T], *arguments: object) -> T:
    try:
        return render(*arguments)
    except (MemoryError, RenderLimitError):
        raise
    except Exception as error:
        raise RowError(Dropped.TEMPLATE_ERROR, str(error)) from None
