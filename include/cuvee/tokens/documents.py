"""Turns a batch of rows into documents: normalise, render, encode, cut and close."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from cuvee.sources.conversations import Conversation, with_reasoning
from cuvee.sources.rows import RowBatch
from cuvee.sources.shapes import Row, content_of, holds_conversations
from cuvee.spec.errors import TokenizerError
from cuvee.spec.reasons import ROW_FAULTS, Changed, Dropped, RowError, as_row_error
from cuvee.spec.recipe import Recipe
from cuvee.tokens.engine import GuardedEncoder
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
Curate = Callable[[int, str | Conversation, Row], tuple[str | Conversation, set[str]]]


@dataclass(frozen=True)
class Documents:
    """One entry a row. A dropped row has no tokens."""

    ids: NDArray[np.uint32]
    lengths: NDArray[np.int64]
    closed: NDArray[np.bool_]
    """Whether an end-of-document token was appended."""
    conversations: NDArray[np.bool_]
    hashes: list[bytes]
    dropped: dict[int, RowError]
    changed: dict[int, set[str]]
    masks: NDArray[np.uint8] | None = None
    """An entry for each id, shifted: it says whether the next id is trained."""


@dataclass
class _Draft:
    """A batch on its way to the encoder. A dropped row's text is empty."""

    texts: list[str]
    hashes: list[bytes]
    dropped: dict[int, RowError]
    changed: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    contents: dict[int, list[str]] = field(default_factory=dict)
    """For each conversation, the text that came from its row and not from the template."""
    spans: dict[int, list[Span]] = field(default_factory=dict)
    """For each conversation, what is trained: in characters, and once it is encoded, in tokens."""


def tokenize(
    batch: RowBatch,
    recipe: Recipe,
    tokenizer: Tokenizer,
    encoder: GuardedEncoder,
    curate: Curate | None = None,
) -> Documents:
    draft = None if curate else _plain_draft(batch, recipe)
    draft = draft or _mixed_draft(batch, recipe, tokenizer, curate)
    is_chat = np.zeros(len(batch), np.bool_)
    is_chat[list(draft.contents)] = True
    _trim_texts(draft, recipe)
    ids, lengths = _encode(draft, is_chat, encoder)
    _count_special_tokens(draft, ids, lengths, is_chat, tokenizer)

    limit = recipe.max_sequence_length
    kept = np.minimum(lengths, limit)
    frames = np.where(is_chat, 0, tokenizer.engine.frame_length)
    for row in np.flatnonzero(lengths <= frames).tolist():
        draft.dropped.setdefault(row, RowError(Dropped.EMPTY))
    for row in np.flatnonzero(lengths > limit).tolist():
        if is_chat[row] and recipe.long_conversations == "drop":
            # Cutting a conversation would teach the model answers that never end.
            draft.dropped[row] = RowError(Dropped.TOO_LONG, f"{lengths[row]} tokens")
        else:
            draft.changed[row].add(Changed.TRUNCATED)
    if recipe.masks:
        _align_spans(draft, ids, lengths, kept, tokenizer)
    kept[list(draft.dropped)] = 0
    if (kept != lengths).any():
        runs = np.column_stack([kept, lengths - kept]).ravel()
        ids = ids[np.repeat(np.tile([True, False], len(kept)), runs)]

    closed = (kept > 0) & (~is_chat if recipe.append_eod is None else recipe.append_eod)
    if closed.any():
        if tokenizer.snapshot.eod_id is None:
            hint = "set `append_eod: false` on text sources, or use another tokenizer"
            raise TokenizerError("the tokenizer has no EOS token to end documents with", hint)
        ids = np.insert(ids, np.cumsum(kept)[closed], tokenizer.snapshot.eod_id)
    changed = {row: how for row, how in draft.changed.items() if how and row not in draft.dropped}
    lengths = kept + closed
    masks = _masks(draft, lengths, is_chat) if recipe.masks else None
    return Documents(ids, lengths, closed, is_chat, draft.hashes, draft.dropped, changed, masks)


def untokenized(batch: RowBatch, recipe: Recipe, curate: Curate | None) -> Documents:
    """For a blend without a tokenizer, whose rows are only normalised and curated."""
    draft = _mixed_draft(batch, recipe, None, curate)
    is_chat = np.isin(np.arange(len(batch)), list(draft.contents))
    for row, text in enumerate(draft.texts):
        if not (text or is_chat[row]):
            draft.dropped.setdefault(row, RowError(Dropped.EMPTY))
    changed = {row: how for row, how in draft.changed.items() if how and row not in draft.dropped}
    return without_tokens(is_chat, draft.hashes, draft.dropped, changed)


def without_tokens(
    conversations: NDArray[np.bool_],
    hashes: list[bytes],
    dropped: dict[int, RowError],
    changed: dict[int, set[str]],
) -> Documents:
    lengths = np.zeros(len(hashes), np.int64)
    ids, closed = np.zeros(0, np.uint32), lengths.astype(np.bool_)
    return Documents(ids, lengths, closed, conversations, hashes, dropped, changed)


def _plain_draft(batch: RowBatch, recipe: Recipe) -> _Draft | None:
    """The usual case, with no Python loop: every row is text."""
    if holds_conversations(recipe):
        return None
    values = batch.column(recipe.content_field)
    try:
        hashes = list(map(xxh3_128_digest, map(str.encode, values)))
    except (TypeError, UnicodeEncodeError):
        return None
    return None if batch.errors else _Draft(values, hashes, {})


def _mixed_draft(
    batch: RowBatch, recipe: Recipe, tokenizer: Tokenizer | None, curate: Curate | None
) -> _Draft:
    column, count = cache(batch.column), len(batch)
    draft = _Draft([""] * count, [NO_HASH] * count, {})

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
    draft: _Draft, row: int, conversation: Conversation, recipe: Recipe, tokenizer: Tokenizer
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


def _trim_texts(draft: _Draft, recipe: Recipe) -> None:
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


def _encode(
    draft: _Draft, is_chat: NDArray[np.bool_], encoder: GuardedEncoder
) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Text gets the tokenizer's special tokens; a template has already written its own."""
    if len(draft.contents) + len(draft.dropped) == len(draft.texts):
        return encoder.encode(draft.texts, framed=False)
    if not draft.contents:
        return encoder.encode(draft.texts, framed=True)
    singles = [
        encoder.encode([text], not chat) for text, chat in zip(draft.texts, is_chat, strict=True)
    ]
    return np.concatenate([one[0] for one in singles]), np.concatenate([one[1] for one in singles])


def _align_spans(
    draft: _Draft,
    ids: NDArray[np.uint32],
    lengths: NDArray[np.int64],
    kept: NDArray[np.int64],
    tokenizer: Tokenizer,
) -> None:
    wanted = {row: spans for row, spans in draft.spans.items() if row not in draft.dropped}
    aligned = tokenizer.aligner.token_spans(ids, lengths, draft.texts, wanted) if wanted else ()
    draft.spans, limits = {}, kept.tolist()
    for row, found in aligned:
        if isinstance(found, RowError):
            draft.dropped[row] = found
            continue
        # Nothing predicts a document's first token.
        within = ((max(start, 1), min(end, limits[row])) for start, end in found)
        if spans := [(start, end) for start, end in within if start < end]:
            draft.spans[row] = spans
        else:
            draft.dropped[row] = RowError(Dropped.MASK_EMPTY)


def _masks(
    draft: _Draft, lengths: NDArray[np.int64], is_chat: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """A text is trained in full."""
    masks, ends = np.repeat(~is_chat, lengths).view(np.uint8), np.cumsum(lengths)
    masks[ends[lengths > 0] - 1] = 0
    shifts = (ends - lengths - 1).tolist()
    for row, spans in draft.spans.items():
        for start, end in spans:
            masks[shifts[row] + start : shifts[row] + end] = 1
    return masks


def _count_special_tokens(
    draft: _Draft,
    ids: NDArray[np.uint32],
    lengths: NDArray[np.int64],
    is_chat: NDArray[np.bool_],
    tokenizer: Tokenizer,
) -> None:
    """Find rows whose own text became a special token, such as an end of document."""
    snapshot = tokenizer.snapshot
    positions = np.flatnonzero(tokenizer.is_special.take(ids))
    rows = np.searchsorted(np.cumsum(lengths), positions, "right")
    counts = np.bincount(rows, minlength=len(lengths))
    ends, found = np.cumsum(counts), ids[positions]
    for row in np.flatnonzero(
        counts > np.where(is_chat, 0, tokenizer.engine.frame_length)
    ).tolist():
        own = "\0".join(draft.contents.get(row) or [draft.texts[row]])
        for number in set(found[ends[row] - counts[row] : ends[row]].tolist()):
            if snapshot.special_ids[number] in own:
                draft.changed[row].add(Changed.SPECIAL_TOKEN)
            elif (
                number == snapshot.unknown_id
                and snapshot.special_ids[number] not in (draft.texts[row])
            ):
                draft.changed[row].add(Changed.UNKNOWN_TOKEN)
