"""Turns texts into documents: encode them, cut them to length, and close them."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from os.path import commonprefix

import numpy as np
from numpy.typing import NDArray

from cuvee.core.errors import TokenizerError
from cuvee.spec.reasons import Changed, Dropped, RowError
from cuvee.spec.recipe import Recipe
from cuvee.tokens.tokenizer import Encoder, Tokenizer

# ModelOpt cuts text at this many characters for each token allowed, before encoding it.
CHARACTERS_PER_TOKEN = 8
# Documents of this many ids on average are quicker to copy one by one than `np.insert` is.
_COPIED_WHOLE = 200


@dataclass
class Documents:
    """The token ids of several documents, each known by its index. A dropped one has none."""

    ids: NDArray[np.uint32]
    """All of them, back to back."""
    lengths: NDArray[np.int64]
    closed: NDArray[np.bool_]
    """Whether an end-of-document token was appended."""
    dropped: dict[int, RowError] = field(default_factory=dict)
    changed: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def encode(cls, encoder: Encoder, texts: list[str], framed: bool) -> "Documents":
        """Documents that are still to be cut and closed."""
        ids, lengths = encoder.encode(texts, framed)
        return cls(ids, lengths, closed=np.zeros(len(texts), np.bool_))

    def mark(self, indexes: list[int], change: Changed) -> None:
        """Count these documents as changed."""
        for index in indexes:
            self.changed[index].add(change)

    def longer_than(self, limit: int) -> list[int]:
        """The indexes of the documents with more tokens than that."""
        return [int(index) for index in np.flatnonzero(self.lengths > limit)]

    def drop_empty(self, frame_length: int) -> None:
        """Drop the documents that have no more than the tokenizer's own special tokens."""
        for index in np.flatnonzero(self.lengths <= frame_length).tolist():
            self.dropped.setdefault(index, RowError(Dropped.EMPTY))

    def cut(self, limit: int) -> None:
        """Remove the ids past `limit`, and all those of dropped documents."""
        kept = np.minimum(self.lengths, limit)
        kept[list(self.dropped)] = 0
        if (kept != self.lengths).any():
            # Each document is a run of ids that stay, and then a run that go.
            runs = np.column_stack([kept, self.lengths - kept]).ravel()
            self.ids = self.ids[np.repeat(np.tile([True, False], len(kept)), runs)]
        self.lengths = kept

    def close(self, eod_id: int | None) -> None:
        """End each kept document with the end-of-document token."""
        self.closed = self.lengths > 0
        if not self.closed.any():
            return
        if eod_id is None:
            hint = "set `append_eod: false` on text sources, or use another tokenizer"
            raise TokenizerError("the tokenizer has no EOS token to end documents with", hint)
        self.ids = _with_id_after(self.ids, np.cumsum(self.lengths)[self.closed], eod_id)
        self.lengths = self.lengths + self.closed


def _with_id_after(
    ids: NDArray[np.uint32], ends: NDArray[np.int64], token_id: int
) -> NDArray[np.uint32]:
    """Insert an id at each of some positions, the last of which is the end."""
    if len(ids) < _COPIED_WHOLE * len(ends):
        return np.insert(ids, ends, token_id)
    view = ids.data
    documents = [view[start:end] for start, end in pairwise([0, *ends.tolist()])]
    joined = bytearray(np.uint32(token_id).tobytes()).join([*documents, b""])
    return np.frombuffer(joined, np.uint32)


def encode_texts(
    texts: list[str], recipe: Recipe, tokenizer: Tokenizer, encoder: Encoder
) -> Documents:
    """Plain texts as ModelOpt tokenizes them, with the tokenizer's special tokens around each."""
    limit, frame_length = recipe.max_sequence_length, tokenizer.engine.frame_length
    texts, shortened = cut_texts(texts, limit)
    flattened = []
    if recipe.strip_newlines:
        flattened = [index for index, text in enumerate(texts) if "\n" in text]
        texts = [text.replace("\n", " ") for text in texts]

    documents = Documents.encode(encoder, texts, framed=True)
    documents.mark(shortened, Changed.TRUNCATED)
    documents.mark(flattened, Changed.NEWLINES_STRIPPED)
    documents.mark(documents.longer_than(limit), Changed.TRUNCATED)
    mark_special_tokens(documents, texts, texts, frame_length, tokenizer)
    documents.drop_empty(frame_length)
    documents.cut(limit)
    if recipe.closes_texts:
        documents.close(tokenizer.snapshot.eod_id)
    return documents


def cut_texts(texts: list[str], most_tokens: int) -> tuple[list[str], list[int]]:
    """The texts without the characters that cannot fit, and the indexes of those that lost any."""
    longest = most_tokens * CHARACTERS_PER_TOKEN
    if max(map(len, texts), default=0) <= longest:
        return texts, []
    shortened = [index for index, text in enumerate(texts) if len(text) > longest]
    return [text[:longest] for text in texts], shortened


def text_masks(lengths: NDArray[np.integer]) -> NDArray[np.uint8]:
    """The loss masks of texts, which are trained in full.

    Masks are shifted: an entry says whether the next id is trained, so each document's last is 0.
    """
    masks = np.ones(int(lengths.sum()), np.uint8)
    masks[np.cumsum(lengths)[lengths > 0] - 1] = 0
    return masks


def mark_special_tokens(
    documents: Documents,
    texts: list[str],
    own_texts: list[str],
    frame_length: int,
    tokenizer: Tokenizer,
) -> None:
    """Count the documents whose own text became a special token, such as an end of document.

    `own_texts` leave out what a chat template added to `texts`.
    """
    snapshot = tokenizer.snapshot
    positions = tokenizer.special_positions(documents.ids)
    owners = np.searchsorted(np.cumsum(documents.lengths), positions, "right")
    counts = np.bincount(owners, minlength=len(texts))
    bounds, special_ids = [0, *np.cumsum(counts).tolist()], documents.ids[positions].tolist()
    suspects = np.flatnonzero(counts > frame_length).tolist()
    distinct = set(special_ids)
    if snapshot.unknown_id not in distinct:
        # A template's tokens tend to begin alike, so one search clears most conversations.
        spellings = [snapshot.special_ids[token_id] for token_id in distinct]
        beginning = commonprefix(spellings)  # noqa: RUF071
        suspects = [index for index in suspects if _has_spelling(own_texts[index], beginning)]
    for index in suspects:
        for token_id in set(special_ids[bounds[index] : bounds[index + 1]]):
            spelling = snapshot.special_ids[token_id]
            if _has_spelling(own_texts[index], spelling):
                documents.changed[index].add(Changed.SPECIAL_TOKEN)
            elif token_id == snapshot.unknown_id and spelling not in texts[index]:
                documents.changed[index].add(Changed.UNKNOWN_TOKEN)


def _has_spelling(text: str, spelling: str) -> bool:
    # One character is far quicker to look for, and few texts have the `|` of `<|...|>`.
    return spelling[1:2] in text and spelling in text
