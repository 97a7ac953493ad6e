"""A row as curation steps see it. A team's own steps rely on these names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from cuvee.core.errors import BlendError
from cuvee.curation.text.words import split_words
from cuvee.sources.conversations.messages import Conversation, Message, function_of, with_reasoning
from cuvee.sources.media.decoding import Medium
from cuvee.spec.blend import ReasoningMode
from cuvee.spec.fields import slug
from cuvee.spec.recipe import REASONING_COLUMN
from cuvee.tokens.engine import GuardedEncoder
from cuvee.tokens.tokenizer import Tokenizer

T = TypeVar("T")
Edit = Callable[[str], str]
_LABELS = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
_DERIVED = ("text", "templated", "words", "completion_tokens")


@dataclass
class Sample:
    content: str | Conversation
    column: Callable[[str], Any]
    """A value of the source's row, or None. A step must declare the columns that it reads."""
    _tokenizer: Tokenizer | None
    _encoder: GuardedEncoder | None
    _mode: ReasoningMode
    step: str = ""
    changes: set[str] = field(default_factory=set)
    medium: Medium | None = None
    """What is known of its image, audio or video. The content is then its caption or question."""

    @property
    def messages(self) -> list[Message]:
        """Empty for a text."""
        return [] if isinstance(self.content, str) else self.content.messages

    @property
    def prepared_messages(self) -> list[Message]:
        """With the reasoning where the source's `reasoning_content` puts it."""
        return with_reasoning(self.messages, self._mode)

    @property
    def tools(self) -> list[dict[str, Any]] | None:
        return None if isinstance(self.content, str) else self.content.tools

    @cached_property
    def text(self) -> str:
        """A text, or all that a conversation says outside its system turns."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(said(turn) for turn in self.messages if turn["role"] != "system")

    @cached_property
    def words(self) -> list[str]:
        """The words and punctuation marks of `text`."""
        return split_words(self.text)

    @cached_property
    def templated(self) -> str:
        """What the tokenizer will be given."""
        return self.content if isinstance(self.content, str) else self.render(self.messages)

    @property
    def last_answer(self) -> int:
        """The index of a conversation's last assistant turn."""
        return max(at for at, turn in enumerate(self.messages) if turn["role"] == "assistant")

    @cached_property
    def completion_tokens(self) -> int:
        """As NeMo Curator counts them: the last answer templated alone, with special tokens."""
        if isinstance(self.content, str):
            return self.count_tokens(self.content, True)
        answer = with_reasoning([self.messages[self.last_answer]], self._mode)
        return self.count_tokens(_needed(self._tokenizer).render(answer, None), True)

    @property
    def thinks(self) -> bool:
        """Whether the row is meant to show reasoning: by its column, or else by its answer."""
        # Elsewhere, a column of that name holds the reasoning itself.
        label = _LABELS.get(str(self.column(REASONING_COLUMN)).strip().lower())
        return "<think>" in self.answer if label is None else label

    @property
    def shows_reasoning(self) -> bool:
        if self.messages and self._mode == "strip":
            return self.thinks and "<think>" in self.messages[self.last_answer]["content"]
        return self.thinks

    @property
    def answer(self) -> str:
        """The last assistant turn with its reasoning in tags, or the whole of a text."""
        if isinstance(self.content, str):
            return self.content
        return str(with_reasoning([self.messages[self.last_answer]], "inline")[0]["content"])

    def render(self, messages: list[Message], prompt: bool = False) -> str:
        prepared = with_reasoning(messages, self._mode)
        return _needed(self._tokenizer).render(prepared, self.tools, prompt)

    def count_tokens(self, text: str, special_tokens: bool) -> int:
        return int(_needed(self._encoder).encode([text], special_tokens)[1][0])

    def rewrite(self, edit: Edit, reason: str) -> None:
        """Edit the text, or all within a conversation and its tools. Counts if it differs."""
        content: str | Conversation
        if isinstance(self.content, str):
            content = edit(self.content)
        else:
            turns = [edited(turn, edit) | {"role": turn["role"]} for turn in self.messages]
            content = Conversation(turns, edited(self.tools, edit))
        if content != self.content:
            self.content = content
            self.changes.add(reason_label(self.step, reason))
            for name in _DERIVED:
                self.__dict__.pop(name, None)


def _needed(tool: T | None) -> T:
    if tool is None:
        raise BlendError("a step or a column needs a tokenizer", "give the blend a `tokenizer`")
    return tool


def reason_label(step: str, reason: str) -> str:
    return f"{step}.{slug(reason) or 'other'}"


def said(turn: Message) -> str:
    functions = map(function_of, turn.get("tool_calls", ()))
    calls = strings_in([[function["name"], function.get("arguments")] for function in functions])
    return "\n".join(filter(None, (turn.get("reasoning_content"), turn["content"], *calls)))


def strings_in(value: Any) -> list[str]:
    """Every text and number within a JSON value."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in strings_in(item)]
    return [] if value is None else [str(value)]


def edited(value: Any, edit: Edit) -> Any:
    """A JSON value with every text within it edited."""
    if isinstance(value, dict):
        return {key: edited(item, edit) for key, item in value.items()}
    if isinstance(value, list):
        return [edited(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value
