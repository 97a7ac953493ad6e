"""Seeded orders. They use no library's generator, whose stream may change between versions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.hashing import digest


def salt_of(*values: object) -> int:
    return int(digest(*values)[:16], 16)


def shuffled(count: int, *seed: object) -> NDArray[np.intp]:
    """A permutation of `range(count)`."""
    return np.argsort(mixed(np.arange(count, dtype=np.uint64) + np.uint64(salt_of(*seed))))


def mixed(values: NDArray[Any]) -> NDArray[Any]:
    """The finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ values >> shift) * np.uint64(factor)
    return values
