"""The kernels of `gopher_repetition`.

N-grams are not hashed. The positions at which one occurs form a chain, and the chains of the next
size come from dividing each by the word that follows. That is exact, and linear on any text.
"""

from typing import NamedTuple

import numpy as np

from cuvee.curation.kernels.batch import TextBatch, longest
from cuvee.curation.kernels.calling import Bytes, Ints, Longs, compiled, kernel
from cuvee.curation.kernels.characters import (
    NEWLINE,
    SPACE,
    Spans,
    Text,
    find_byte,
    length,
    skip,
    skip_byte,
    stripped_end,
)
from cuvee.curation.kernels.distinct import Distinct, clear, is_repeat, new_table
from cuvee.curation.kernels.words import Words

_END = -1
_UNWANTED = -1


class _Chains(NamedTuple):
    """The n-grams of one size that occur more than once in a document."""

    following: Ints
    """By position: the next at which the same n-gram starts, or `_END`."""
    heads: Ints
    """Each chain's first position. Even sizes fill this from its start, and odd ones from `odd`."""
    odd: int
    is_seen: Bytes
    latest: Ints
    """By word: where an n-gram that ends in it last started, in the chain that is being divided."""
    latest_in: Longs
    """By word: which chain, of which size, that was."""


def repeated_pieces(batch: TextBatch, newlines: int) -> Longs:
    """Split each text into lines (at 1 newline) or paragraphs (at 2).

    Gives the number of pieces, of those that repeat an earlier one, and of the characters in those.
    """
    documents = batch.documents
    counts = np.zeros((len(batch), 3), np.int64)
    table = new_table(batch.text.data, longest(documents) + 1)
    _count_repeated_pieces(batch.text, documents, newlines, table, counts)
    return counts


def ngram_characters(batch: TextBatch, top: list[int], repeated: list[int], most: Longs) -> Longs:
    """Count characters for each size in `top`, and then for each in `repeated`.

    They are those in the commonest n-gram, and those in n-grams that repeat an earlier one.
    `most` has the same shape as the result. After a count that passes it, a text's may stay 0.
    """
    words, documents = batch.words
    positions, vocabulary = int(documents.ends.max()), len(words.lengths)
    most_chains = longest(documents) // 2 + 1
    chains = _Chains(
        following=np.empty(positions, np.int32),
        heads=np.empty(2 * most_chains, np.int32),
        odd=most_chains,
        is_seen=np.zeros(positions, np.uint8),
        latest=np.empty(vocabulary, np.int32),
        latest_in=np.zeros(vocabulary, np.int64),
    )
    sizes = max([0, *top, *repeated]) + 1
    limits = np.full((len(batch), sizes, 2), _UNWANTED, np.int64)
    limits[:, top, 0], limits[:, repeated, 1] = np.hsplit(most, [len(top)])
    counts = np.zeros_like(limits)
    _count_ngrams(words, documents, chains, sizes, max([0, *top]), limits, counts)
    return np.hstack([counts[:, top, 0], counts[:, repeated, 1]])


@kernel
def _count_repeated_pieces(
    text: Text, documents: Spans, newlines: int, table: Distinct, counts: Longs
) -> None:
    for row in range(documents.size):
        start, end = documents.starts[row], documents.ends[row]
        if newlines > 1:
            start = skip(text, start, end, SPACE)
            end = stripped_end(text, start, end)
        clear(table)
        while True:
            piece_end = _find_newlines(text.data, start, end, newlines)
            counts[3 * row] += 1
            if is_repeat(table, start, piece_end):
                counts[3 * row + 1] += 1
                counts[3 * row + 2] += length(text.data, start, piece_end)
            if piece_end == end:
                break
            start = skip_byte(text.data, piece_end, end, NEWLINE)


@compiled
def _find_newlines(data: Bytes, at: int, end: int, least: int) -> int:
    """Find the first run of at least so many newlines, or else the end."""
    while at < end:
        at = find_byte(data, at, end, NEWLINE)
        run_end = skip_byte(data, at, end, NEWLINE)
        if run_end - at >= least:
            break
        at = run_end
    return at


@kernel
def _count_ngrams(
    words: Words,
    documents: Spans,
    chains: _Chains,
    sizes: int,
    largest_top: int,
    limits: Longs,
    counts: Longs,
) -> None:
    for row in range(documents.size):
        start, end = documents.starts[row], documents.ends[row]
        # The n-gram of no words occurs everywhere.
        for at in range(start, end):
            chains.following[at] = at + 1 if at + 1 < end else _END
        chains.heads[0] = start
        chain_count = 1
        for size in range(1, min(sizes, end - start + 1)):
            chain_count = _lengthen(words, end, chains, chain_count, size)
            cell = 2 * (row * sizes + size)
            if limits[cell] != _UNWANTED:
                counts[cell] = _top_characters(words, start, chains, chain_count, size)
                if counts[cell] > limits[cell]:
                    break
            if limits[cell + 1] != _UNWANTED and chain_count:
                counts[cell + 1] = _repeated_characters(words, start, end, chains, size)
                # The commonest n-grams of every size come before this in the result.
                if counts[cell + 1] > limits[cell + 1] and size >= largest_top:
                    break


@compiled
def _lengthen(words: Words, end: int, chains: _Chains, count: int, size: int) -> int:
    """Turn the `count` chains of the size before into those of `size`, and count those."""
    old_heads, new_heads = (size - 1) % 2 * chains.odd, size % 2 * chains.odd
    new_count = 0
    for index in range(count):
        at = chains.heads[old_heads + index]
        # Negative while a word has followed this chain only once.
        chain = size << 32 | at
        while at != _END:
            following = chains.following[at]
            chains.following[at] = _END
            if at + size <= end:
                word = words.numbers[at + size - 1]
                if chains.latest_in[word] == -chain:
                    chains.heads[new_heads + new_count] = chains.latest[word]
                    new_count += 1
                    chains.latest_in[word] = chain
                if chains.latest_in[word] == chain:
                    chains.following[chains.latest[word]] = at
                else:
                    chains.latest_in[word] = -chain
                chains.latest[word] = at
            at = following
    return new_count


@compiled
def _top_characters(words: Words, start: int, chains: _Chains, count: int, size: int) -> int:
    """Count the characters, with spaces, in all copies of the first of the commonest n-grams."""
    first, most = start, 1
    for index in range(count):
        head = at = chains.heads[size % 2 * chains.odd + index]
        copies = 0
        while at != _END:
            copies += 1
            at = chains.following[at]
        if copies > most or (copies == most and head < first):
            first, most = head, copies
    return (_characters(words, first, size) + size - 1) * most


@compiled
def _repeated_characters(words: Words, start: int, end: int, chains: _Chains, size: int) -> int:
    """Count the characters in n-grams that repeat an earlier one, with no word counted twice."""
    total = counted_until = 0
    for at in range(start, end):
        is_seen, is_skipped = chains.is_seen[at], at < counted_until
        if is_seen:
            chains.is_seen[at] = 0
            if not is_skipped:
                total += _characters(words, at, size)
                counted_until = at + size
        if chains.following[at] != _END and (is_seen or not is_skipped):
            chains.is_seen[chains.following[at]] = 1
    return total


@compiled
def _characters(words: Words, start: int, size: int) -> int:
    total = 0
    for at in range(start, start + size):
        total += words.lengths[words.numbers[at]]
    return total
