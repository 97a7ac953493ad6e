"""The quality and repetition rules of Gopher's MassiveWeb (Rae et al., 2021, appendix A.1)."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cuvee.curation.compiled_step import CompiledStep
from cuvee.curation.kernels.batch import TextBatch
from cuvee.curation.kernels.quality import quality_counts
from cuvee.curation.kernels.repetition import ngram_characters, repeated_pieces
from cuvee.curation.sample import Sample, said
from cuvee.curation.step import Verdict
from cuvee.curation.text.words import split_words
from cuvee.spec.curation import GopherQuality, GopherRepetition

_ALPHANUMERIC = re.compile(r"[^\W_]").search
_ALPHABETIC = re.compile(r"[^\W\d_]").search


class QualityCounts(NamedTuple):
    """What `gopher_quality` counts in a text. Its tokens are its words and punctuation marks."""

    tokens: int
    words: int
    word_characters: int
    alphabetic_tokens: int
    distinct_stop_words: int
    hash_signs: int
    ellipses: int
    lines: int
    bullet_lines: int
    ellipsis_lines: int


class GopherQualityStep(CompiledStep[GopherQuality, QualityCounts]):
    """Drops a text that does not read like prose. Conversations always pass.

    The default limits are those of Rae et al. (2021), appendix A.1.
    """

    def measure(self, sample: Sample, text: str) -> QualityCounts:
        tokens = sample.words
        # Most tokens are letters alone, and need no regular expression.
        others = [token for token in tokens if not token.isalpha()]
        marks = [token for token in others if not _ALPHANUMERIC(token)]
        lines = [line.strip() for line in text.splitlines()]
        return QualityCounts(
            tokens=len(tokens),
            words=len(tokens) - len(marks),
            word_characters=sum(map(len, tokens)) - sum(map(len, marks)),
            alphabetic_tokens=len(tokens) - sum(not _ALPHABETIC(token) for token in others),
            distinct_stop_words=len(set(self.settings.stop_words).intersection(tokens)),
            hash_signs=text.count("#"),
            ellipses=text.count("...") + text.count("…"),
            lines=len(lines),
            bullet_lines=sum(line.startswith(("•", "-")) for line in lines),
            ellipsis_lines=sum(line.endswith(("...", "…")) for line in lines),
        )

    def measure_batch(self, batch: TextBatch) -> Iterable[QualityCounts]:
        return map(QualityCounts._make, quality_counts(batch, self.settings.stop_words).tolist())

    def judge(self, sample: Sample, text: str, found: QualityCounts) -> Verdict:
        limits = self.settings
        if found.words < max(limits.min_words, 1):
            return "too_few_words"
        if found.words > limits.max_words:
            return "too_many_words"
        mean_length = found.word_characters / found.words
        if not limits.min_word_length <= mean_length <= limits.max_word_length:
            return f"word_length: {mean_length:.1f} on average"
        if max(found.hash_signs, found.ellipses) / found.tokens > limits.max_symbols_per_word:
            return "symbols"
        if found.bullet_lines / found.lines > limits.max_bullet_lines:
            return "bullet_lines"
        if found.ellipsis_lines / found.lines > limits.max_ellipsis_lines:
            return "ellipsis_lines"
        alphabetic_share = found.alphabetic_tokens / found.tokens
        if alphabetic_share < limits.min_alphabetic_words:
            return f"few_alphabetic_words: {alphabetic_share:.0%}"
        if found.distinct_stop_words < limits.min_stop_words:
            return "few_stop_words"
        return None


class GopherRepetitionStep(CompiledStep[GopherRepetition, Iterable[float]]):
    """Drops a text that repeats its lines, paragraphs or phrases too much.

    The default limits are those of Rae et al. (2021), appendix A.1. Of a conversation, this judges
    what the assistant says. It measures a share for each of `_limits`.
    """

    @cached_property
    def _limits(self) -> list[tuple[str, float]]:
        limits = self.settings
        top, repeated = limits.max_top_ngram, limits.max_repeated_ngrams
        return [
            ("repeated_paragraphs", limits.max_repeated_paragraphs),
            ("repeated_paragraphs", limits.max_repeated_paragraph_characters),
            ("repeated_lines", limits.max_repeated_lines),
            ("repeated_lines", limits.max_repeated_line_characters),
            *((f"top_{size}_gram", top[size]) for size in sorted(top)),
            *((f"repeated_{size}_grams", repeated[size]) for size in sorted(repeated)),
        ]

    def text_of(self, sample: Sample) -> str | None:
        answers = [said(turn) for turn in sample.messages if turn["role"] == "assistant"]
        return "\n".join(answers) or sample.text or None

    def measure(self, sample: Sample, text: str) -> Iterator[float]:
        for pieces in (re.split(r"\n{2,}", text.strip()), re.split(r"\n+", text)):
            count, characters = repeats(pieces)
            yield count / len(pieces)
            yield characters / len(text)

        # This drops the row if an earlier step has written half of a surrogate pair.
        text.encode()
        words = split_words(text) if sample.messages else sample.words
        for size in sorted(self.settings.max_top_ngram):
            yield _top_characters(_ngrams(words, size)) / len(text)
        for size in sorted(self.settings.max_repeated_ngrams):
            yield _repeated_characters(_ngrams(words, size)) / len(text)

    def measure_batch(self, batch: TextBatch) -> list[list[float]]:
        return self.shares(batch, [most for _, most in self._limits])

    def shares(self, batch: TextBatch, limits: list[float]) -> list[list[float]]:
        """What `measure` gives for each text. After a share past its limit, the rest may be 0."""
        lengths = np.array(list(map(len, batch.texts)))
        columns = []
        for newlines in (2, 1):
            pieces, count, characters = repeated_pieces(batch, newlines).T
            columns += [count / pieces, characters / lengths]
        of_lines = np.transpose(columns)
        line_limits, ngram_limits = limits[: len(columns)], limits[len(columns) :]

        # Most of the time goes into words, which a text that has already failed can do without.
        rows = np.flatnonzero((of_lines <= line_limits).all(axis=1))
        counts = np.zeros((len(batch), len(ngram_limits)), np.int64)
        if len(rows):
            top, repeated = self.settings.max_top_ngram, self.settings.max_repeated_ngrams
            # With one to spare, so that no rounding can stop a text which `judge` would pass.
            most = np.outer(lengths[rows], ngram_limits).astype(np.int64) + 1
            counts[rows] = ngram_characters(batch.only(rows), sorted(top), sorted(repeated), most)
        by_text: list[list[float]] = np.column_stack([of_lines, (counts.T / lengths).T]).tolist()
        return by_text

    def judge(self, sample: Sample, text: str, found: Iterable[float]) -> Verdict:
        for (reason, most), share in zip(self._limits, found, strict=True):
            if share > most:
                return reason
        return None


def repeats(pieces: list[str]) -> tuple[int, int]:
    """Count the lines or paragraphs that repeat an earlier one, and the characters in them."""
    counts = Counter(pieces)
    return len(pieces) - len(counts), sum(map(len, pieces)) - sum(map(len, counts))


def _ngrams(words: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[shift:] for shift in range(size)), strict=False)


def _top_characters(grams: Iterable[tuple[str, ...]]) -> int:
    """Count the characters, with spaces, in all copies of the commonest n-gram.

    Of n-grams that are equally common, the first is taken.
    """
    return sum(len(" ".join(gram)) * count for gram, count in Counter(grams).most_common(1))


def _repeated_characters(grams: Iterable[tuple[str, ...]]) -> int:
    """Count the characters in n-grams that repeat an earlier one, with no word counted twice."""
    seen = set()
    total = 0
    counted_until = 0
    for start, gram in enumerate(grams):
        if start < counted_until:
            continue
        if gram in seen:
            total += sum(map(len, gram))
            counted_until = start + len(gram)
        seen.add(gram)
    return total
