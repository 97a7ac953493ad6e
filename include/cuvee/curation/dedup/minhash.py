"""MinHash signatures. They are made here so that no library's version can change a release."""

from functools import cache

import numpy as np

from cuvee.curation.text import shingles
from cuvee.curation.text.shingles import Hashes, Words
from cuvee.spec.recipe import MinHash

_GRAMS_AT_ONCE = 2048


def band_hashes(text: str, shape: MinHash) -> Hashes:
    """One hash for each band. Two texts that share any are near duplicates."""
    factors, terms = (_constants(name, shape).astype(np.uint32)[:, None] for name in "ab")
    least = np.full(shape.bands * shape.rows, 2**32 - 1, np.uint32)
    words = _words(text)
    for grams in words.runs(shape.words) if words.count >= shape.words else [words.whole()]:
        values = (grams >> np.uint64(32)).astype(np.uint32)
        for start in range(0, len(values), _GRAMS_AT_ONCE):
            permuted = factors * values[start : start + _GRAMS_AT_ONCE]
            permuted += terms
            np.minimum(least, permuted.min(axis=1), out=least)
    bands: Hashes = (least * _constants("c", shape)).reshape(shape.bands, shape.rows).sum(axis=1)
    return bands


def _words(text: str) -> Words:
    words = shingles.words_of(shingles.normalized(text), _with_operators)
    return words if len(words.hashes) else Words(shingles.hashes_of([text.encode()]))


def _with_operators(data: bytes) -> bytes:
    """Short problems may differ in nothing but an operator, so those count as words."""
    for operator in b"<>=+*/^#":
        data = data.replace(bytes([operator]), b" op%d " % operator)
    return shingles.split_at_marks(data.replace(b" - ", b" minus "))


@cache
def _constants(name: str, shape: MinHash) -> Hashes:
    """Odd, so that multiplying by one is a permutation."""
    seeds = (f"{name}{index}".encode() for index in range(shape.bands * shape.rows))
    return shingles.hashes_of(seeds) | np.uint64(1)
