"""Turns a batch of rows into documents: encode its draft, cut, close and mask."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cuvee.core.errors import TokenizerError
from cuvee.sources.readers.rows import RowBatch
from cuvee.spec.reasons import Changed, Dropped, RowError
from cuvee.spec.recipe import Recipe
from cuvee.tokens.drafts import Curate, Draft, draft_of
from cuvee.tokens.engine import GuardedEncoder
from cuvee.tokens.tokenizer import Tokenizer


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


def tokenize(
    batch: RowBatch,
    recipe: Recipe,
    tokenizer: Tokenizer,
    encoder: GuardedEncoder,
    curate: Curate | None = None,
) -> Documents:
    draft = draft_of(batch, recipe, tokenizer, curate)
    is_chat = draft.is_chat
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
    changed = draft.kept_changes
    lengths = kept + closed
    masks = _masks(draft, lengths, is_chat) if recipe.masks else None
    return Documents(ids, lengths, closed, is_chat, draft.hashes, draft.dropped, changed, masks)


def untokenized(batch: RowBatch, recipe: Recipe, curate: Curate | None) -> Documents:
    """For a blend without a tokenizer, whose rows are only normalised and curated."""
    draft = draft_of(batch, recipe, None, curate)
    is_chat = draft.is_chat
    for row, text in enumerate(draft.texts):
        if not (text or is_chat[row]):
            draft.dropped.setdefault(row, RowError(Dropped.EMPTY))
    return without_tokens(is_chat, draft.hashes, draft.dropped, draft.kept_changes)


def without_tokens(
    conversations: NDArray[np.bool_],
    hashes: list[bytes],
    dropped: dict[int, RowError],
    changed: dict[int, set[str]],
) -> Documents:
    lengths = np.zeros(len(hashes), np.int64)
    ids, closed = np.zeros(0, np.uint32), lengths.astype(np.bool_)
    return Documents(ids, lengths, closed, conversations, hashes, dropped, changed)


def _encode(
    draft: Draft, is_chat: NDArray[np.bool_], encoder: GuardedEncoder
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
    draft: Draft,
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
    draft: Draft, lengths: NDArray[np.int64], is_chat: NDArray[np.bool_]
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
    draft: Draft,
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
