"""A snapshot, ready for use."""

from collections.abc import Callable
from datetime import date
from functools import cached_property
from typing import TypeVar

import numpy as np

from cuvee.core.errors import TokenizerError
from cuvee.spec.reasons import Dropped, RowError
from cuvee.tokens.alignment import Aligner
from cuvee.tokens.chat import ChatRenderer, Messages, Turn
from cuvee.tokens.engine import Engine
from cuvee.tokens.masks import AnswerForm, answer_form
from cuvee.tokens.omissions import TemplateHabits, template_habits
from cuvee.tokens.snapshot import Snapshot
from cuvee.tokens.time_limit import RenderLimitError

T = TypeVar("T")


class Tokenizer:
    """All that a process keeps loaded for one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.engine = Engine(snapshot)
        self.aligner = Aligner(self.engine.reference, snapshot.vocab_size)
        self.is_special = np.zeros(snapshot.vocab_size, np.bool_)
        self.is_special[list(snapshot.special_ids)] = True

    @cached_property
    def chat(self) -> tuple[ChatRenderer, TemplateHabits]:
        snapshot = self.snapshot
        if snapshot.chat_problem:
            hint = "use an instruct model's tokenizer, or set `chat_template` to a Jinja file"
            raise TokenizerError(f"cannot render conversations: {snapshot.chat_problem}", hint)
        today = date.fromisoformat(snapshot.template_date)
        renderer = ChatRenderer(snapshot.templates, snapshot.named_tokens, today)
        return renderer, template_habits(renderer)

    @cached_property
    def answer_form(self) -> AnswerForm:
        return answer_form(self.chat[0])

    def render(self, messages: Messages, tools: Messages | None, prompt: bool = False) -> str:
        text = _as_row_error(self.chat[0].render, messages, tools, prompt)
        text.encode()  # Raises for a lone surrogate anywhere in the conversation.
        return text

    def render_turns(self, messages: Messages, tools: Messages | None) -> tuple[str, list[Turn]]:
        text, turns = _as_row_error(self.chat[0].render_turns, messages, tools)
        text.encode()  # As above.
        return text, turns


def _as_row_error(render: Callable[..., T], *arguments: object) -> T:
    try:
        return render(*arguments)
    except (MemoryError, RenderLimitError):
        raise
    except Exception as error:
        raise RowError(Dropped.TEMPLATE_ERROR, str(error)) from None
