"""Brings a batch of rows to the texts that will be encoded: normalised, curated and rendered."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from cuvee.sources.conversations.layouts import ColumnGetter, content_of, holds_conversations
from cuvee.sources.conversations.messages import Conversation, with_reasoning
from cuvee.sources.readers.rows import RowBatch
from cuvee.spec.reasons import ROW_FAULTS, Changed, Dropped, RowError, as_row_error
from cuvee.spec.recipe import Recipe
from cuvee.tokens.masks import Span, trained_spans
from cuvee.tokens.omissions import omissions
from cuvee.tokens.tokenizer import Tokenizer

# ModelOpt cuts text at this many characters for each token allowed, before encoding it.
_CHARACTERS_PER_TOKEN = 8
# A longer conversation cannot be short enough to be worth the memory of finding out.
_ALWAYS_ENCODED = 2_000_000
NO_HASH = bytes(16)
_OWN_TEXT = ("content", "reasoning_content", "tool_calls")


# Takes a row's number, content and columns. Returns the content to use, and how it was changed.
Curate = Callable[[int, str | Conversation, ColumnGetter], tuple[str | Conversation, set[str]]]


@dataclass
class Draft:
    """A batch on its way to the encoder. A dropped row's text is empty."""

    texts: list[str]
    hashes: list[bytes]
    dropped: dict[int, RowError]
    changed: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    contents: dict[int, list[str]] = field(default_factory=dict)
    """For each conversation, the text that came from its row and not from the template."""
    spans: dict[int, list[Span]] = field(default_factory=dict)
    """For each conversation, what is trained: in characters, and once it is encoded, in tokens."""

    @property
    def is_chat(self) -> NDArray[np.bool_]:
        flags = np.zeros(len(self.texts), np.bool_)
        flags[list(self.contents)] = True
        return flags

    @property
    def kept_changes(self) -> dict[int, set[str]]:
        return {row: how for row, how in self.changed.items() if how and row not in self.dropped}


def draft_of(
    batch: RowBatch, recipe: Recipe, tokenizer: Tokenizer | None, curate: Curate | None
) -> Draft:
    draft = None if curate else _plain_draft(batch, recipe)
    draft = draft or _mixed_draft(batch, recipe, tokenizer, curate)
    if tokenizer:
        _trim_texts(draft, recipe)
    return draft


def _plain_draft(batch: RowBatch, recipe: Recipe) -> Draft | None:
    """The usual case, with no Python loop: every row is text."""
    if holds_conversations(recipe):
        return None
    values = batch.column(recipe.content_field)
    try:
        hashes = list(map(xxh3_128_digest, map(str.encode, values)))
    except (TypeError, UnicodeEncodeError):
        return None
    return None if batch.errors else Draft(values, hashes, {})


def _mixed_draft(
    batch: RowBatch, recipe: Recipe, tokenizer: Tokenizer | None, curate: Curate | None
) -> Draft:
    column, count = cache(batch.column), len(batch)
    draft = Draft([""] * count, [NO_HASH] * count, {})
    optional = recipe.optional_columns

    def value(name: str) -> Any:
        return column(name)[row]

    for row in range(count):
        try:
            content = content_of(value, recipe)
            # Reading a column may be what finds a row's fault, so this comes second.
            if row in batch.errors:
                continue
            # Of the row as it was read, so that no step can move it across the holdout.
            original = content.encode() if isinstance(content, str) else content.fingerprint()
            draft.hashes[row] = xxh3_128_digest(original)
            if curate:
                content, draft.changed[row] = curate(row, content, value)
            for name, reason in () if isinstance(content, str) else optional:
                if value(name) is None:
                    draft.changed[row].add(reason)
            if row in batch.errors:
                continue
            if isinstance(content, str):
                draft.texts[row] = content
            elif tokenizer:
                _add_conversation(draft, row, content, recipe, tokenizer)
            else:
                draft.contents[row] = []
                has_reasoning = any(turn.get("reasoning_content") for turn in content.messages)
                if has_reasoning and recipe.reasoning_content == "strip":
                    draft.changed[row].add(Changed.REASONING_STRIPPED)
        except ROW_FAULTS as error:
            draft.dropped[row] = as_row_error(error)
    draft.dropped |= batch.errors
    return draft


def _add_conversation(
    draft: Draft, row: int, conversation: Conversation, recipe: Recipe, tokenizer: Tokenizer
) -> None:
    mode = recipe.reasoning_content
    _, habits = tokenizer.chat
    messages = with_reasoning(conversation.messages, mode)
    if recipe.masks:
        text, turns = tokenizer.render_turns(messages, conversation.tools)
        draft.spans[row] = trained_spans(
            tokenizer.answer_form, conversation.messages, text, turns, recipe.masks.reasoning
        )
    else:
        text = tokenizer.render(messages, conversation.tools)
    longest = max(recipe.max_sequence_length * _CHARACTERS_PER_TOKEN, _ALWAYS_ENCODED)
    if len(text) > longest and recipe.long_conversations == "drop":
        raise RowError(Dropped.TOO_LONG, f"{len(text)} characters")
    draft.texts[row] = text
    own = (message.get(key) for message in messages for key in _OWN_TEXT)
    draft.contents[row] = [str(piece) for piece in (*own, conversation.tools) if piece]
    has_tools = conversation.tools is not None
    if lost := omissions(conversation.messages, has_tools, text, habits, mode != "strip"):
        draft.changed[row].update(lost)


def _trim_texts(draft: Draft, recipe: Recipe) -> None:
    longest = recipe.max_sequence_length * _CHARACTERS_PER_TOKEN
    if not recipe.strip_newlines and max(map(len, draft.texts), default=0) <= longest:
        return
    for row, text in enumerate(draft.texts):
        is_text = row not in draft.contents
        if len(text) > longest and (is_text or recipe.long_conversations == "cut"):
            text = text[:longest]
            draft.changed[row].add(Changed.TRUNCATED)
        if is_text and recipe.strip_newlines and "\n" in text:
            text = text.replace("\n", " ")
            draft.changed[row].add(Changed.NEWLINES_STRIPPED)
        draft.texts[row] = text
