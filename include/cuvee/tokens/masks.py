"""Which stretches of a rendered conversation are trained."""

import re
from dataclasses import dataclass, replace
from os.path import commonprefix

from cuvee.core.errors import TokenizerError
from cuvee.spec.reasons import Dropped, RowError
from cuvee.tokens import probes
from cuvee.tokens.chat import ChatRenderer, Messages, Turn
from cuvee.tokens.time_limit import RenderLimitError

Span = tuple[int, int]

_THINK = ("<think>", "</think>")
_BLANK = re.compile(r"\s*")
_SYSTEM, _QUESTION, _RESULT, _THOUGHT = "Orders", "Question", "Result", "Thought"
_EARLIER, _LAST = "Earlier", "Last"


@dataclass(frozen=True)
class AnswerForm:
    """How a template prints the assistant's turn, found by probing."""

    header: str
    ends_in_space: bool
    """White space alone ends a turn, and so is trained."""
    thought_marks: tuple[tuple[str, str], ...] = (_THINK,)
    holds_results: bool = False
    """Tools' results are printed within the turn that called them."""


def trained_spans(
    form: AnswerForm, messages: Messages, text: str, turns: list[Turn], reasoning: bool
) -> list[Span]:
    """The assistant's turns, from after the role's header through the end-of-turn token."""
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
    thought = message.get("reasoning_content", "").strip()
    # The reasoning may itself quote its closing mark.
    found = said.find(thought) if thought else -1
    for opening, closing in form.thought_marks if thought else (_THINK,):
        # Where the prompt opens the reasoning, data often has only its end.
        is_open = said.lstrip().startswith(opening)
        if is_open or (not thought and opening not in said and closing in said):
            end = said.find(closing, found + len(thought)) if found >= 0 else -1
            end = said.find(closing) if end < 0 else end
            if end < 0:
                raise RowError(Dropped.MASK_UNDERIVABLE, "the reasoning does not end")
            return _BLANK.match(said, end + len(closing)).end()  # type: ignore[union-attr]
    return 0


def answer_form(renderer: ChatRenderer) -> AnswerForm:
    """Raises unless the probes' masks come out right."""

    def answers(*messages: dict[str, object]) -> list[str]:
        tools = probes.TOOLS if any("tool_calls" in message for message in messages) else None
        try:
            text, turns = renderer.render_turns(list(messages), tools)
        except RenderLimitError:
            raise
        except Exception:
            # Rows of a shape that the template refuses are dropped for that.
            return []
        return [text[start:end] for at, start, end in turns if messages[at]["role"] == "assistant"]

    ask, last = _turn("user", _QUESTION), _turn("assistant", _LAST)
    exchanges = (ask, _turn("assistant", _EARLIER), _turn("user", _QUESTION), last)
    plain, with_system = answers(*exchanges), answers(_turn("system", _SYSTEM), *exchanges)
    if len(plain) != 2 or _EARLIER not in plain[0] or _LAST not in plain[1]:
        raise _refusal("it does not print each answer within a loop over the messages")
    if any(text in answer for answer in plain + with_system for text in (_QUESTION, _SYSTEM)):
        raise _refusal("it prints other turns together with the assistant's")
    ending = plain[1].partition(_LAST)[2]
    if not ending:
        raise _refusal("nothing ends the assistant's turn, so a model would never learn to stop")

    _, call, result, _ = probes.WITH_CALL
    called = answers(ask, call, result | {"content": _RESULT}, last)
    thought = "".join(answers(ask, last | {"reasoning_content": _THOUGHT}))
    starts = [*plain, *called[:1], *filter(None, [thought])]
    header = commonprefix(starts).partition(_THINK[0])[0]  # noqa: RUF071
    form = AnswerForm(header, ending.isspace(), holds_results=_RESULT in "".join(called))
    if own := re.match(
        rf"\s*(\S.*?)\s*{_THOUGHT}\s*(\S.*?)\s*{_LAST}", thought[len(header) :], re.S
    ):
        return replace(form, thought_marks=((own[1], own[2]), _THINK))
    return form


def _turn(role: str, content: str) -> dict[str, object]:
    return {"role": role, "content": content}


def _refusal(problem: str) -> TokenizerError:
    hint = "set `chat_template` to one that prints each whole turn in a loop over `messages`"
    return TokenizerError(f"cannot derive loss masks from the chat template: {problem}", hint)
