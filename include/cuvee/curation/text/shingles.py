"""Hashes of words and runs of words, whatever their case, punctuation and spacing.

In a script without spaces, each character is hashed alone and weighs a fraction of a word. A run of
so many words then covers about as much text in every script. Long texts are worked on in pieces,
because a Python object for each word takes thirty times the text's size.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from cuvee.curation.text.scripts import UNSPACED, WORD, weights_of

Hashes = NDArray[np.uint64]

_ASCII_MARKS = bytes(byte for byte in range(128) if not re.match(rb"[a-zA-Z0-9\s]", bytes([byte])))
_TO_SPACES = bytes.maketrans(_ASCII_MARKS, b" " * len(_ASCII_MARKS))
# By block and not by category, which changes with Python's version of Unicode.
_OTHER_MARKS = re.compile(
    "[\xa1-\xbf\xd7\xf7\u060c\u061b\u061f\u0964\u2000-\u2bff\u3000-\u303f\ufeff]"
)
# Every accent is in this class, and so is whatever NFKC turns into nothing but accents.
_MAYBE_ACCENTS = re.compile(r"(?:[^\w\x00-\u02ff]|[\uff9e\uff9f]){100,}+")
_SPACE = re.compile(rb"\s")
_STEP = np.uint64(0x9E3779B97F4A7C15)
_STEP_BACK = np.uint64(pow(int(_STEP), -1, 2**64))
_PIECE = 2**18


@dataclass(frozen=True)
class Normalized:
    """A text in lower case, with every punctuation mark as an ASCII one."""

    data: bytes
    has_unspaced: bool
    """If so, spaces have been put around each character of such a script."""


@dataclass(frozen=True)
class Words:
    hashes: Hashes
    weights: NDArray[np.uint8] | None = None
    """None if each is a whole word."""

    @property
    def count(self) -> int:
        """In whole words, rounded down."""
        return len(self.hashes) if self.weights is None else int(self.weights.sum()) // WORD

    def runs(self, size: int) -> Iterator[Hashes]:
        """A hash of the run of `size` words from each position that has one, in pieces."""
        reach = size if self.weights is None else size * WORD
        for start in range(0, len(self.hashes), _PIECE):
            piece = slice(start, start + _PIECE + reach - 1)
            if self.weights is None:
                yield gram_hashes(self.hashes[piece], size)
            else:
                yield _weighted_runs(self.hashes[piece], self.weights[piece], size)[:_PIECE]

    def whole(self) -> Hashes:
        """One hash of all the words."""
        return gram_hashes(self.hashes, len(self.hashes))


def normalized(text: str, unspaced: re.Pattern[str] = UNSPACED) -> Normalized:
    if text.isascii():
        return Normalized(text.encode().lower(), False)
    text = unicodedata.normalize("NFKC", _MAYBE_ACCENTS.sub(_in_canonical_order, text))
    pieces, has_unspaced = [], False
    for start in range(0, len(text), _PIECE):
        split = unspaced.split(_OTHER_MARKS.sub(".", text[start : start + _PIECE].casefold()))
        has_unspaced |= len(split) > 1
        pieces.append(" ".join(split).encode(errors="replace").lower())
    return Normalized(b"".join(pieces), has_unspaced)


def _in_canonical_order(run: re.Match[str]) -> str:
    """NFKC would give the same result, but sorts a run of accents in quadratic time."""
    decomposed = "".join(unicodedata.normalize("NFKD", character) for character in run[0])
    groups = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
    return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)


def split_at_marks(data: bytes) -> bytes:
    return data.translate(_TO_SPACES)


def without_marks(data: bytes) -> bytes:
    return data.translate(None, _ASCII_MARKS)


def words_of(text: Normalized, reading: Callable[[bytes], bytes]) -> Words:
    """`reading` says what becomes of punctuation: `split_at_marks` or `without_marks`."""
    data, start = reading(text.data), 0
    hashes: list[Hashes] = []
    weights = []
    while not hashes or start < len(data):
        space = _SPACE.search(data, start + _PIECE)
        end = space.end() if space else len(data)
        words = data[start:end].split()
        hashes.append(hashes_of(words))
        if text.has_unspaced:
            weights.append(weights_of(words))
        start = end
    all_hashes = hashes[0] if len(hashes) == 1 else np.concatenate(hashes)
    return Words(all_hashes, np.concatenate(weights) if weights else None)


def hashes_of(words: Iterable[bytes]) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, words), np.uint64)


def gram_hashes(words: Hashes, size: int) -> Hashes:
    """One hash for each run of `size` words."""
    count = max(len(words) - size + 1, 0)
    grams = words[:count].copy()
    for shift in range(1, size):
        grams *= _STEP
        grams += words[shift : shift + count]
    return grams


def _weighted_runs(words: Hashes, weights: NDArray[np.uint8], size: int) -> Hashes:
    """What `gram_hashes` gives for the shortest run from each position that weighs `size` words.

    That hash is a polynomial in `_STEP`, so a run's follows from the sums up to its two ends.
    """
    before = np.concatenate([[0], np.cumsum(weights, dtype=np.int64)])
    ends = np.searchsorted(before, before[:-1] + size * WORD)
    ends = ends[ends <= len(words)]
    terms = words * np.cumprod(np.full(len(words), _STEP_BACK))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    powers = np.cumprod(np.full(len(words), _STEP))
    hashes: Hashes = (sums[ends] - sums[: len(ends)]) * powers[ends - 1]
    return hashes
