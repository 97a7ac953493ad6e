"""Seeded orders. They use no library's generator, whose stream may change between versions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.hashing import digest


def salt_of(*values: object) -> int:
    """Turn a seed and any labels into 64 bits, so that each use of the seed has its own order."""
    return int(digest(*values)[:16], 16)


def shuffled(count: int, *seed: object) -> NDArray[np.intp]:
    """Make a permutation of `range(count)` that depends only on the seed."""
    salted = np.arange(count, dtype=np.uint64) + np.uint64(salt_of(*seed))
    return np.argsort(mixed(salted))


def mixed(values: NDArray[Any]) -> NDArray[Any]:
    """Scramble 64-bit integers one to one, with the finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    scrambled: NDArray[Any] = values ^ (values >> 31)
    return scrambled
