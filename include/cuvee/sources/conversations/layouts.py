"""Decides what a row holds, and gathers a conversation that is spread over several columns."""

import re
from collections.abc import Callable
from typing import Any

from cuvee.sources.conversations.messages import Conversation, parsed, read_conversation
from cuvee.spec.reasons import Dropped, RowError
from cuvee.spec.recipe import Recipe

_CONVERSATION_COLUMNS = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue")
# Where a row has no conversation column, these pairs make one.
_PAIRS = (
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "response"),
    ("prompt", "completion"),
    ("question", "answer"),
    ("input", "output"),
)
_SYSTEM_COLUMNS = ("system", "system_prompt")
_PROMPT_COLUMNS = tuple(dict.fromkeys(prompt for prompt, _ in _PAIRS))
# What a prompt works on: Alpaca's `input`, and the `context` of Dolly and of reading tests.
_PASSAGE_COLUMNS = ("input", "context")
_JSON_LIST = re.compile(r'\s*(\[\s*[{"\]]|"\[|\{\s*"(messages|conversations)")')
# A prompt may well begin as JSON does, so it has to begin as a list of turns does.
_JSON_TURNS = re.compile(r'\s*\[\s*\{\s*"(role|from|content)"\s*:')

ColumnGetter = Callable[[str], Any]


def holds_conversations(recipe: Recipe) -> bool:
    """Whether a string in the content column may be anything but a text."""
    field = recipe.content_field
    return (
        bool(recipe.columns) or field.lower() in _CONVERSATION_COLUMNS or field in _PROMPT_COLUMNS
    )


def content_columns(recipe: Recipe) -> tuple[str, ...]:
    if recipe.content_field != "messages" or recipe.columns:
        return (recipe.content_field,)
    return tuple(dict.fromkeys(("messages", "conversations", *_PROMPT_COLUMNS)))


def wanted_columns(recipe: Recipe) -> tuple[str, ...]:
    content, mapped = content_columns(recipe), dict(recipe.columns)
    responses = [response for prompt, response in _PAIRS if prompt in content]
    named = [mapped[key] for key in ("response", "reasoning", "system", "tools") if key in mapped]
    named += [*_PASSAGE_COLUMNS, "history"] if len(content) > 1 else []
    return tuple(
        dict.fromkeys(
            (*content, *responses, *named, *_SYSTEM_COLUMNS, "tools", *recipe.curated_columns)
        )
    )


def content_of(row: ColumnGetter, recipe: Recipe) -> str | Conversation:
    field, mapped = recipe.content_field, dict(recipe.columns)
    value, response = row(field), mapped.get("response")
    if value is None and len(content_columns(recipe)) > 1:
        value, response = _from_other_columns(row)
    if value is None:
        raise RowError(Dropped.MISSING_FIELD)
    if type(value) is str and holds_conversations(recipe):
        is_prompt = response or field in _PROMPT_COLUMNS
        value = _turns_in_prompt(value) if is_prompt else _turns_in_string(value)
    if type(value) is str and not response:
        return value
    if type(value) not in (str, list):
        raise RowError(Dropped.WRONG_TYPE, f"found {type(value).__name__}")

    turns = [{"role": "user", "content": value}] if type(value) is str else value
    if "role" in mapped or "content" in mapped:
        turns = [_renamed(turn, mapped) for turn in turns]
    if response is None and not _ends_with_answer(turns):
        # Llama-Nemotron keeps the turns in `input` and the answer in `output`.
        response = next((name for prompt, name in _PAIRS if prompt == field and row(name)), None)
    if response:
        turns = [
            *turns,
            *_answer(row(response), row(mapped["reasoning"]) if "reasoning" in mapped else None),
        ]
    systems = [mapped["system"]] if "system" in mapped else _SYSTEM_COLUMNS
    system = next(filter(None, map(row, systems)), None)
    tools = row(mapped.get("tools", "tools"))
    return read_conversation(turns, tools, system, recipe.reasoning_content)


def _from_other_columns(row: ColumnGetter) -> tuple[Any, str | None]:
    if (turns := row("conversations")) is not None:
        return turns, None
    for prompt, response in _PAIRS:
        if (value := row(prompt)) is not None and row(response) is not None:
            return [*_history(row("history")), *_prompt_turns(value, row, prompt)], response
    return None, None


def _prompt_turns(value: Any, row: ColumnGetter, prompt: str) -> list[Any]:
    value = _turns_in_prompt(value) if type(value) is str else value
    if type(value) is list:
        return value
    passages = [row(name) for name in _PASSAGE_COLUMNS if name != prompt]
    pieces = [piece for piece in (value, *passages) if piece not in (None, "")]
    if any(type(piece) not in (str, int, float) for piece in pieces):
        raise RowError(Dropped.WRONG_TYPE, "the prompt or its passage is not text")
    return [{"role": "user", "content": "\n\n".join(map(str, pieces))}]


def _history(history: Any) -> list[Any]:
    """Alpaca's earlier exchanges, as pairs, or as turns."""
    exchanges = parsed(history, Dropped.INVALID_CONVERSATION) if history else []
    if type(exchanges) is not list:
        raise RowError(Dropped.INVALID_CONVERSATION, "`history` is not a list")
    turns = []
    for entry in exchanges:
        if type(entry) is list and len(entry) == 2:
            turns += [{"role": "user", "content": entry[0]}, *_answer(entry[1], None)]
        else:
            turns.append(entry)
    return turns


def _turns_in_prompt(text: str) -> Any:
    return parsed(text, Dropped.INVALID_CONVERSATION) if _JSON_TURNS.match(text) else text


def _turns_in_string(text: str) -> Any:
    """Some exports encode the turns twice, or keep the object around them."""
    value: Any = text
    while type(value) is str and _JSON_LIST.match(value):
        value = parsed(value, Dropped.INVALID_CONVERSATION)
    # With more beside the turns, it is a whole row, and taking the turns alone would lose the rest.
    return next(iter(value.values())) if type(value) is dict and len(value) == 1 else value


def _renamed(turn: Any, mapped: dict[str, str]) -> Any:
    if type(turn) is not dict:
        return turn
    names = {mapped[key]: key for key in ("role", "content") if key in mapped}
    return turn | {key: turn[name] for name, key in names.items() if name in turn}


def _ends_with_answer(turns: list[Any]) -> bool:
    return bool(turns) and type(turns[-1]) is dict and turns[-1].get("role") == "assistant"


def _answer(response: Any, reasoning: Any) -> list[Any]:
    if response is None:
        raise RowError(Dropped.MISSING_FIELD)
    if type(response) is list and all(type(turn) is dict and "role" in turn for turn in response):
        return response
    # A numeric answer is text that a spreadsheet or a JSON writer took for a number.
    content = str(response) if type(response) is int else response
    return [{"role": "assistant", "content": content, "reasoning_content": reasoning or None}]
