"""What every reader is asked for, which is blocks, and what it gives back, which is rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.units import MIB
from cuvee.spec.reasons import RowError

BATCH_SIZE = 2 * MIB


@dataclass(frozen=True)
class Blocks:
    """Some of the equal blocks into which a file is divided."""

    numbers: list[int]
    total: int

    def spans(self, length: int) -> list[range]:
        """What each of them covers of a file that has `length` bytes, rows or row groups."""
        return [
            range(length * number // self.total, length * (number + 1) // self.total)
            for number in self.numbers
        ]


@dataclass(frozen=True)
class RowBatch:
    """A few megabytes of consecutive rows, those that could not be read included."""

    offsets: NDArray[np.int64]
    """Where each row starts: a byte of the decompressed file, or a Parquet row."""
    lines: NDArray[np.int64]
    """From 1: within this batch, or within the file if `line_count` is 0. Otherwise 0."""
    line_count: int
    """Lines covered, blank ones too."""
    column: Callable[[str], list[Any]]
    """One column's values, with None where a row lacks it."""
    errors: dict[int, RowError]
    """Why rows could not be read, by their place in the batch. Reading a column may add some."""
    raw: Callable[[int], str]
    """A row as text, for an excerpt."""
    share: float
    """How much of the file this batch is, for showing progress."""

    def __len__(self) -> int:
        return len(self.offsets)
