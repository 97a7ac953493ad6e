"""Rows as every reader hands them on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.units import MIB
from cuvee.spec.reasons import RowError

BATCH_SIZE = 2 * MIB


@dataclass(frozen=True)
class RowBatch:
    offsets: NDArray[np.int64]
    """Where each row starts: a byte of the decompressed file, or a Parquet row."""
    lines: NDArray[np.int64]
    """From 1: within this batch, or within the file if `line_count` is 0. Otherwise 0."""
    line_count: int
    """Lines covered, blank ones too."""
    column: Callable[[str], list[Any]]
    """One column's values, with None where a row lacks it."""
    errors: dict[int, RowError]
    raw: Callable[[int], str]
    """A row as text, for an excerpt."""
    share: float
    """How much of the file this batch is, for showing progress."""

    def __len__(self) -> int:
        return len(self.offsets)
