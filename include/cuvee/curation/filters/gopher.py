"""The quality and repetition rules of Gopher's MassiveWeb (Rae et al., 2021, appendix A.1)."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from cuvee.curation.sample import Sample, said
from cuvee.curation.text.shingles import gram_hashes, hashes_of
from cuvee.curation.text.words import split_words
from cuvee.spec.curation import GopherQuality, GopherRepetition

_ALPHANUMERIC = re.compile(r"[^\W_]").search
_ALPHABETIC = re.compile(r"[^\W\d_]").search


def quality(limits: GopherQuality, sample: Sample) -> str | None:
    if sample.messages:
        return None
    text, tokens = sample.text, sample.words
    others = [token for token in tokens if not token.isalpha()]
    marks = [token for token in others if not _ALPHANUMERIC(token)]
    words = len(tokens) - len(marks)
    if words < max(limits.min_words, 1):
        return "too_few_words"
    if words > limits.max_words:
        return "too_many_words"
    mean_length = (sum(map(len, tokens)) - sum(map(len, marks))) / words
    if not limits.min_word_length <= mean_length <= limits.max_word_length:
        return f"word_length: {mean_length:.1f} on average"
    symbols = max(text.count("#"), text.count("...") + text.count("…"))
    if symbols / len(tokens) > limits.max_symbols_per_word:
        return "symbols"
    lines = [line.strip() for line in text.splitlines()]
    if sum(line.startswith(("•", "-")) for line in lines) / len(lines) > limits.max_bullet_lines:
        return "bullet_lines"
    if sum(line.endswith(("...", "…")) for line in lines) / len(lines) > limits.max_ellipsis_lines:
        return "ellipsis_lines"
    alphabetic = len(tokens) - sum(not _ALPHABETIC(token) for token in others)
    if alphabetic / len(tokens) < limits.min_alphabetic_words:
        return f"few_alphabetic_words: {alphabetic / len(tokens):.0%}"
    if len(set(limits.stop_words).intersection(tokens)) < limits.min_stop_words:
        return "few_stop_words"
    return None


def repetition(limits: GopherRepetition, sample: Sample) -> str | None:
    """Of a conversation, this judges what the assistant says."""
    answers = "\n".join(said(turn) for turn in sample.messages if turn["role"] == "assistant")
    text = answers or sample.text
    if not text:
        return None
    paragraphs, lines = re.split(r"\n{2,}", text.strip()), re.split(r"\n+", text)
    for name, pieces, most, most_characters in (
        (
            "paragraphs",
            paragraphs,
            limits.max_repeated_paragraphs,
            limits.max_repeated_paragraph_characters,
        ),
        ("lines", lines, limits.max_repeated_lines, limits.max_repeated_line_characters),
    ):
        count, characters = repeats(pieces)
        if count / len(pieces) > most or characters / len(text) > most_characters:
            return f"repeated_{name}"
    words = split_words(text) if answers else sample.words
    hashes, ends = hashes_of(map(str.encode, words)), np.cumsum([0, *map(len, words)])
    for size, most in sorted(limits.max_top_ngram.items()):
        if _top_characters(gram_hashes(hashes, size), ends, size) / len(text) > most:
            return f"top_{size}_gram"
    for size, most in sorted(limits.max_repeated_ngrams.items()):
        if _repeated_characters(gram_hashes(hashes, size), ends, size) / len(text) > most:
            return f"repeated_{size}_grams"
    return None


def repeats(pieces: list[str]) -> tuple[int, int]:
    """How many pieces came before, and their characters."""
    counts = Counter(pieces)
    return len(pieces) - len(counts), sum(map(len, pieces)) - sum(map(len, counts))


def _top_characters(grams: NDArray[np.uint64], ends: NDArray[np.int64], size: int) -> int:
    """The characters, with spaces, in all copies of the commonest n-gram; of equals, the first."""
    if not len(grams):
        return 0
    _, firsts, counts = np.unique(grams, return_index=True, return_counts=True)
    first = firsts[counts == counts.max()].min()
    return int((ends[first + size] - ends[first] + size - 1) * counts.max())


def _repeated_characters(grams: NDArray[np.uint64], ends: NDArray[np.int64], size: int) -> int:
    """The characters in n-grams that came before, with no word counted twice."""
    ordered = np.sort(grams)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return 0
    # Only these few need the walk.
    starts = np.flatnonzero(repeated.take(np.searchsorted(repeated, grams), mode="clip") == grams)
    lengths = (ends[starts + size] - ends[starts]).tolist()
    seen, total, free_from = set(), 0, 0
    for start, gram, length in zip(starts.tolist(), grams[starts].tolist(), lengths, strict=True):
        if start >= free_from:
            if gram in seen:
                total, free_from = total + length, start + size
            seen.add(gram)
    return total
