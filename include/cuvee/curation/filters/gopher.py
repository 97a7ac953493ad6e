"""The quality and repetition rules of Gopher's MassiveWeb (Rae et al., 2021, appendix A.1)."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from cuvee.curation.sample import Sample, said
from cuvee.curation.step import RowStep, Verdict
from cuvee.curation.text.shingles import gram_hashes, hashes_of
from cuvee.curation.text.words import split_words
from cuvee.spec.curation import GopherQuality, GopherRepetition

_ALPHANUMERIC = re.compile(r"[^\W_]").search
_ALPHABETIC = re.compile(r"[^\W\d_]").search


class GopherQualityStep(RowStep[GopherQuality]):
    """Drops a text that does not read like prose. Conversations always pass.

    The default limits are those of Rae et al. (2021), appendix A.1.
    """

    def check(self, sample: Sample) -> Verdict:
        limits = self.settings
        if sample.messages:
            return None
        text = sample.text
        tokens = sample.words
        # Most tokens are letters alone, and need no regular expression.
        others = [token for token in tokens if not token.isalpha()]
        marks = [token for token in others if not _ALPHANUMERIC(token)]

        word_count = len(tokens) - len(marks)
        if word_count < max(limits.min_words, 1):
            return "too_few_words"
        if word_count > limits.max_words:
            return "too_many_words"
        mean_length = (sum(map(len, tokens)) - sum(map(len, marks))) / word_count
        if not limits.min_word_length <= mean_length <= limits.max_word_length:
            return f"word_length: {mean_length:.1f} on average"
        symbols = max(text.count("#"), text.count("...") + text.count("…"))
        if symbols / len(tokens) > limits.max_symbols_per_word:
            return "symbols"

        lines = [line.strip() for line in text.splitlines()]
        bullet_lines = sum(line.startswith(("•", "-")) for line in lines)
        if bullet_lines / len(lines) > limits.max_bullet_lines:
            return "bullet_lines"
        ellipsis_lines = sum(line.endswith(("...", "…")) for line in lines)
        if ellipsis_lines / len(lines) > limits.max_ellipsis_lines:
            return "ellipsis_lines"

        without_letters = sum(not _ALPHABETIC(token) for token in others)
        alphabetic_share = (len(tokens) - without_letters) / len(tokens)
        if alphabetic_share < limits.min_alphabetic_words:
            return f"few_alphabetic_words: {alphabetic_share:.0%}"
        if len(set(limits.stop_words).intersection(tokens)) < limits.min_stop_words:
            return "few_stop_words"
        return None


class GopherRepetitionStep(RowStep[GopherRepetition]):
    """Drops a text that repeats its lines, paragraphs or phrases too much.

    The default limits are those of Rae et al. (2021), appendix A.1. Of a conversation, this judges
    what the assistant says.
    """

    def check(self, sample: Sample) -> Verdict:
        limits = self.settings
        answers = "\n".join(said(turn) for turn in sample.messages if turn["role"] == "assistant")
        text = answers or sample.text
        if not text:
            return None

        paragraphs = re.split(r"\n{2,}", text.strip())
        count, characters = repeats(paragraphs)
        if count / len(paragraphs) > limits.max_repeated_paragraphs:
            return "repeated_paragraphs"
        if characters / len(text) > limits.max_repeated_paragraph_characters:
            return "repeated_paragraphs"

        lines = re.split(r"\n+", text)
        count, characters = repeats(lines)
        if count / len(lines) > limits.max_repeated_lines:
            return "repeated_lines"
        if characters / len(text) > limits.max_repeated_line_characters:
            return "repeated_lines"

        words = split_words(text) if answers else sample.words
        hashes = hashes_of(map(str.encode, words))
        # The characters in all the words before each one.
        ends = np.cumsum([0, *map(len, words)])
        for size, most in sorted(limits.max_top_ngram.items()):
            if _top_characters(gram_hashes(hashes, size), ends, size) / len(text) > most:
                return f"top_{size}_gram"
        for size, most in sorted(limits.max_repeated_ngrams.items()):
            if _repeated_characters(gram_hashes(hashes, size), ends, size) / len(text) > most:
                return f"repeated_{size}_grams"
        return None


def repeats(pieces: list[str]) -> tuple[int, int]:
    """Count the lines or paragraphs that repeat an earlier one, and the characters in them."""
    counts = Counter(pieces)
    return len(pieces) - len(counts), sum(map(len, pieces)) - sum(map(len, counts))


def _top_characters(grams: NDArray[np.uint64], ends: NDArray[np.int64], size: int) -> int:
    """Count the characters, with spaces, in all copies of the commonest n-gram.

    Of n-grams that are equally common, the first is taken.
    """
    if not len(grams):
        return 0
    _, firsts, counts = np.unique(grams, return_index=True, return_counts=True)
    first = firsts[counts == counts.max()].min()
    return int((ends[first + size] - ends[first] + size - 1) * counts.max())


def _repeated_characters(grams: NDArray[np.uint64], ends: NDArray[np.int64], size: int) -> int:
    """Count the characters in n-grams that repeat an earlier one, with no word counted twice."""
    ordered = np.sort(grams)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return 0
    # Only the n-grams that occur more than once need the loop.
    is_repeated = repeated.take(np.searchsorted(repeated, grams), mode="clip") == grams
    starts = np.flatnonzero(is_repeated)
    lengths = (ends[starts + size] - ends[starts]).tolist()
    seen = set()
    total = 0
    counted_until = 0
    for start, gram, length in zip(starts.tolist(), grams[starts].tolist(), lengths, strict=True):
        if start < counted_until:
            continue
        if gram in seen:
            total += length
            counted_until = start + size
        seen.add(gram)
    return total
