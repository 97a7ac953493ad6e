"""Which spans of a rendered conversation are trained."""

import re
from dataclasses import dataclass
from os.path import commonprefix

from cuvee.core.errors import TokenizerError
from cuvee.spec.reasons import Dropped, RowError
from cuvee.tokens import probes
from cuvee.tokens.chat import ChatRenderer, Messages, Turn
from cuvee.tokens.time_limit import RenderLimitError

Span = tuple[int, int]

_THINK = ("<think>", "</think>")
_BLANK = re.compile(r"\s*")

# The contents of the probes' turns.
_SYSTEM = "Orders"
_QUESTION = "Question"
_RESULT = "Result"
_THOUGHT = "Thought"
_EARLIER = "Earlier"
_LAST = "Last"
_AROUND_THOUGHT = re.compile(
    rf"\s*(?P<opening>\S.*?)\s*{_THOUGHT}\s*(?P<closing>\S.*?)\s*{_LAST}", re.DOTALL
)


@dataclass(frozen=True)
class AnswerForm:
    """How a template prints the assistant's turn, found by probing."""

    header: str
    """What opens the turn, and is not trained."""
    ends_in_space: bool
    """White space alone ends a turn, and so is trained."""
    thought_marks: tuple[tuple[str, str], ...] = (_THINK,)
    """The pairs of marks that may open and close the reasoning."""
    holds_results: bool = False
    """Tools' results are printed within the turn that called them."""


def trained_spans(
    form: AnswerForm, messages: Messages, text: str, turns: list[Turn], reasoning: bool
) -> list[Span]:
    """Find the assistant's turns, from after the role's header through the end-of-turn token.

    Without `reasoning`, each span starts after the turn's reasoning.
    """
    if form.holds_results and any(message["role"] == "tool" for message in messages):
        raise RowError(Dropped.MASK_UNDERIVABLE, "the template puts results in the caller's turn")
    spans = []
    for number, start, end in turns:
        if messages[number]["role"] != "assistant":
            continue
        if not text.startswith(form.header, start, end):
            raise RowError(Dropped.MASK_UNDERIVABLE, f"turn {number} lacks the assistant's header")
        start += len(form.header)
        while not form.ends_in_space and end > start and text[end - 1].isspace():
            end -= 1
        if not reasoning:
            start += _thought_length(form, text[start:end], messages[number])
        if start < end:
            spans.append((start, end))
    return spans


def _thought_length(form: AnswerForm, said: str, message: dict[str, str]) -> int:
    """Count the characters of reasoning that open an answer, with its marks and the space after."""
    thought = message.get("reasoning_content", "").strip()
    marks = form.thought_marks if thought else (_THINK,)
    for opening, closing in marks:
        is_opened = said.lstrip().startswith(opening)
        # Where the prompt opens the reasoning, data often has only its end.
        has_only_end = not thought and opening not in said and closing in said
        if is_opened or has_only_end:
            end = _closing_mark(said, thought, closing) + len(closing)
            return _BLANK.match(said, end).end()  # type: ignore[union-attr]
    return 0


def _closing_mark(said: str, thought: str, closing: str) -> int:
    """Find the mark that ends the reasoning, which may itself quote that mark."""
    start = said.find(thought) if thought else -1
    position = -1
    if start >= 0:
        position = said.find(closing, start + len(thought))
    if position < 0:
        position = said.find(closing)
    if position < 0:
        raise RowError(Dropped.MASK_UNDERIVABLE, "the reasoning does not end")
    return position


def answer_form(renderer: ChatRenderer) -> AnswerForm:
    """Learn how a template prints the assistant's turn, by rendering small conversations.

    Raises `TokenizerError` unless the masks of those come out right.
    """
    question = _turn("user", _QUESTION)
    last = _turn("assistant", _LAST)
    # Messages are told apart by identity, so the second question is another object.
    exchanges = [question, _turn("assistant", _EARLIER), _turn("user", _QUESTION), last]
    plain = _answers(renderer, exchanges)
    with_system = _answers(renderer, [_turn("system", _SYSTEM), *exchanges])
    if len(plain) != 2 or _EARLIER not in plain[0] or _LAST not in plain[1]:
        raise _refusal("it does not print each answer within a loop over the messages")
    if any(_QUESTION in answer or _SYSTEM in answer for answer in plain + with_system):
        raise _refusal("it prints other turns together with the assistant's")
    ending = plain[1].partition(_LAST)[2]
    if not ending:
        raise _refusal("nothing ends the assistant's turn, so a model would never learn to stop")

    _, call, result, _ = probes.WITH_CALL
    with_call = _answers(renderer, [question, call, result | {"content": _RESULT}, last])
    with_thought = "".join(_answers(renderer, [question, last | {"reasoning_content": _THOUGHT}]))

    # The header is what every kind of answer starts with.
    kinds = [*plain, *with_call[:1]]
    if with_thought:
        kinds.append(with_thought)
    header = commonprefix(kinds).partition(_THINK[0])[0]  # noqa: RUF071

    thought_marks: tuple[tuple[str, str], ...] = (_THINK,)
    if own := _AROUND_THOUGHT.match(with_thought[len(header) :]):
        thought_marks = ((own["opening"], own["closing"]), _THINK)
    return AnswerForm(
        header=header,
        ends_in_space=ending.isspace(),
        thought_marks=thought_marks,
        holds_results=_RESULT in "".join(with_call),
    )


def _answers(renderer: ChatRenderer, messages: Messages) -> list[str]:
    """Render a conversation, and return the text of each of the assistant's turns."""
    has_calls = any("tool_calls" in message for message in messages)
    try:
        text, turns = renderer.render_turns(messages, probes.TOOLS if has_calls else None)
    except RenderLimitError:
        raise
    except Exception:
        # Rows of a shape that the template refuses are dropped for that.
        return []
    return [text[start:end] for at, start, end in turns if messages[at]["role"] == "assistant"]


def _turn(role: str, content: str) -> dict[str, object]:
    return {"role": role, "content": content}


def _refusal(problem: str) -> TokenizerError:
    hint = "set `chat_template` to one that prints each whole turn in a loop over `messages`"
    return TokenizerError(f"cannot derive loss masks from the chat template: {problem}", hint)
