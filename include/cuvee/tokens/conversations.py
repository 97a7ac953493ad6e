"""Turns conversations into documents: render them, encode them, and find what is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cuvee.sources.conversations.messages import Conversation
from cuvee.spec.notes import CORRECTED
from cuvee.spec.reasons import ROW_FAULTS, WARNED_OF, Changed, Dropped, RowError, as_row_error
from cuvee.spec.recipe import Recipe
from cuvee.tokens.chat import Messages
from cuvee.tokens.documents import CHARACTERS_PER_TOKEN, Documents, cut_texts, mark_special_tokens
from cuvee.tokens.fitting import Fitted, as_read, fit
from cuvee.tokens.intent import note_what_is_unmet, require_every_speaker
from cuvee.tokens.losses import require_whole
from cuvee.tokens.masks import Mask, Span
from cuvee.tokens.omissions import omissions
from cuvee.tokens.template import ChatTemplate, ChatTemplates
from cuvee.tokens.tokenizer import Encoder, Tokenizer
from cuvee.tokens.turns import COPY, with_copies_numbered

# A longer conversation cannot be short enough to be worth the memory of finding out.
_ALWAYS_ENCODED = 2_000_000
_OWN_TEXT = ("content", "reasoning_content", "tool_calls")


@dataclass(frozen=True)
class EncodedConversations:
    """Documents, with what only conversations have."""

    documents: Documents
    rendered: NDArray[np.bool_]
    """Whether the template gave a text, even if its document was then dropped."""
    masks: NDArray[np.uint8] | None
    """If the recipe asks for them: an entry for each id, which says whether the next is trained."""


@dataclass(slots=True)
class _Rendering:
    """What the chat template made of one conversation."""

    text: str = ""
    own_text: str = ""
    """What came from the conversation, and not from the template."""
    trained: Sequence[Span] = ()
    """In characters."""
    findings: set[str] = field(default_factory=set)
    """Changes and notes."""
    error: RowError | None = None
    formerly_trained: Sequence[Span] = ()


def encode_conversations(
    conversations: list[Conversation],
    recipe: Recipe,
    tokenizer: Tokenizer,
    encoder: Encoder,
    chat: ChatTemplates | None = None,
    already_fitted: list[Fitted | None] | None = None,
) -> EncodedConversations:
    """Conversations through the chat template, which writes its own special tokens.

    `chat` takes the place of the tokenizer's own templates. `already_fitted` has what steps have
    made of each conversation, and perhaps rendered, so that this is not done again.
    """
    limit = recipe.max_sequence_length
    fitted = already_fitted or [None] * len(conversations)
    renderings = [
        _render_or_fail(conversation, known, recipe, chat or tokenizer.chat)
        for conversation, known in zip(conversations, fitted, strict=True)
    ]
    texts, shortened = [rendering.text for rendering in renderings], list[int]()
    if recipe.long_conversations == "cut":
        texts, shortened = cut_texts(texts, limit)

    documents = Documents.encode(encoder, texts, framed=False)
    documents.mark(shortened, Changed.TRUNCATED)
    for index, rendering in enumerate(renderings):
        if rendering.error:
            documents.dropped[index] = rendering.error
        if rendering.findings:
            documents.changed[index].update(rendering.findings)
    own_texts = [rendering.own_text for rendering in renderings]
    mark_special_tokens(documents, texts, own_texts, frame_length=0, tokenizer=tokenizer)
    documents.drop_empty(frame_length=0)
    for index in documents.longer_than(limit):
        if recipe.long_conversations == "drop":
            # Cutting a conversation would teach the model answers that never end.
            detail = f"{documents.lengths[index]} tokens"
            documents.dropped[index] = RowError(Dropped.TOO_LONG, detail)
        else:
            documents.changed[index].add(Changed.TRUNCATED)

    trained = {}
    if recipe.masks:
        trained = _trained_tokens(documents, texts, renderings, limit, tokenizer)
    documents.cut(limit)
    if recipe.closes_conversations:
        documents.close(tokenizer.snapshot.eod_id)
    rendered = np.array([rendering.error is None for rendering in renderings], np.bool_)
    masks = _masks(documents.lengths, trained) if recipe.masks else None
    return EncodedConversations(documents, rendered, masks)


def _render_or_fail(
    conversation: Conversation, fitted: Fitted | None, recipe: Recipe, chat: ChatTemplates
) -> _Rendering:
    findings: set[str] = set()
    try:
        return _render(conversation, fitted, recipe, chat, findings)
    except ROW_FAULTS as fault:
        error = as_row_error(fault)
        if error.reason not in WARNED_OF:
            findings &= {CORRECTED}
        return _Rendering(findings=findings, error=error)


def _render(
    conversation: Conversation,
    fitted: Fitted | None,
    recipe: Recipe,
    chat: ChatTemplates,
    findings: set[str],
) -> _Rendering:
    """Render and check one conversation. `findings` grows even if its row is then dropped."""
    place, verbatim = recipe.reasoning_place, recipe.controls.verbatim
    template = chat.under(conversation.template_kwargs, verbatim)
    if fitted is None and verbatim:
        fitted = as_read(conversation.messages, conversation.tools, place)
    elif fitted is None:
        fitted = fit(conversation.messages, conversation.tools, place, template)
    if fitted.is_corrected or template.variables:
        findings.add(CORRECTED)

    rendering = _Rendering(findings=findings)
    if recipe.masks:
        mask = _mask(fitted, conversation.untrained, template, recipe, findings)
        text, rendering.trained = mask.text, mask.spans
        rendering.formerly_trained = mask.former_spans()
    else:
        text = fitted.render(template, conversation.kind == "prompt")
    longest = max(recipe.max_sequence_length * CHARACTERS_PER_TOKEN, _ALWAYS_ENCODED)
    if len(text) > longest and recipe.long_conversations == "drop":
        raise RowError(Dropped.TOO_LONG, f"{len(text)} characters")
    if not verbatim:
        require_every_speaker(conversation, text, findings)
    if conversation.untrained or conversation.template_kwargs:
        note_what_is_unmet(conversation, recipe, template.renderer.names, findings)
    has_tools, habits = fitted.tools is not None, template.probed.habits
    findings |= omissions(fitted.turns, has_tools, text, habits, place != "strip")
    rendering.text, rendering.own_text = text, _own_text(fitted.prepared, fitted.tools) or text
    return rendering


def _mask(
    fitted: Fitted,
    untrained: frozenset[int],
    template: ChatTemplate,
    recipe: Recipe,
    findings: set[str],
) -> Mask:
    """Render a conversation, find its trained spans, and drop it if an answer or a call is lost."""
    assert recipe.masks is not None
    messages = fitted.turns
    text, printed = fitted.render_turns(template)
    form = template.answer_form
    mask = Mask(form, messages, text, recipe.masks.reasoning)
    said = {
        number: ""
        for number, message in enumerate(messages)
        if message["role"] == "assistant" and number not in untrained
    }
    has_copies = any(number == COPY for number, _, _ in printed)
    # Whether another header changes the mask shows only in tokens, unless reasoning is cut too.
    cuts_otherwise = form.former_header != form.header and not recipe.masks.reasoning
    if cuts_otherwise or untrained or has_copies:
        findings.add(CORRECTED)
    try:
        for turn in with_copies_numbered(printed, messages):
            number, start, end = turn
            if number in said:
                said[number] += text[start:end]
                mask.add(turn)
        if not recipe.controls.verbatim:
            for number, own in said.items():
                require_whole(number, messages[number], own, template.probed.habits)
    except RowError as error:
        mask.is_corrected |= error.reason != Dropped.MASK_UNDERIVABLE
        raise
    finally:
        if mask.is_corrected:
            findings.add(CORRECTED)
    return mask


def _own_text(messages: Messages, tools: Messages | None) -> str:
    """All the text that a conversation gives its template."""
    pieces = [str(own) for message in messages for key in _OWN_TEXT if (own := message.get(key))]
    if tools:
        pieces.append(str(tools))
    return "\0".join(pieces)


def _trained_tokens(
    documents: Documents,
    texts: list[str],
    renderings: list[_Rendering],
    limit: int,
    tokenizer: Tokenizer,
) -> dict[int, list[Span]]:
    """Each document's trained spans, in tokens. Drops a document that is left with none."""
    in_characters = {
        index: rendering.trained
        for index, rendering in enumerate(renderings)
        if index not in documents.dropped
    }
    if not in_characters:
        return {}
    in_tokens, lengths = {}, documents.lengths.tolist()
    align = partial(tokenizer.aligner.token_spans, documents.ids, documents.lengths, texts)
    former = {at: spans for at in in_characters if (spans := renderings[at].formerly_trained)}
    former_tokens = dict(align(former)) if former else {}
    for index, found in align(in_characters):
        if former_tokens.get(index, found) != found:
            documents.changed[index].add(CORRECTED)
        if isinstance(found, RowError):
            documents.dropped[index] = found
            continue
        # Nothing predicts a document's first token.
        clipped = [(max(start, 1), min(end, lengths[index], limit)) for start, end in found]
        spans = [(start, end) for start, end in clipped if start < end]
        if spans:
            in_tokens[index] = spans
        else:
            documents.dropped[index] = RowError(Dropped.MASK_EMPTY)
    return in_tokens


def _masks(lengths: NDArray[np.int64], trained: dict[int, list[Span]]) -> NDArray[np.uint8]:
    masks = np.zeros(int(lengths.sum()), np.uint8)
    # One to the left, because an entry speaks of the next id.
    shifts = (np.cumsum(lengths) - lengths - 1).tolist()
    for index, spans in trained.items():
        for start, end in spans:
            masks[shifts[index] + start : shifts[index] + end] = 1
    return masks
