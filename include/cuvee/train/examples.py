"""A split's rows, encoded when they are asked for."""

import json
import logging
from dataclasses import dataclass

import numpy as np

from cuvee.core.errors import TrainingError
from cuvee.spec.reasons import Dropped, RowError
from cuvee.train.encoding import Encoder, Example
from cuvee.train.rows import Lines

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """A split's rows as a dataset. A row that cannot be used gives an example with no loss."""

    lines: Lines
    encode: Encoder

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, number: int) -> Example:
        try:
            return self.strictly(number)
        except RowError as error:
            # Its place stays, so that every rank's order does, but nothing of it is trained.
            log.warning(
                "%s is not trained on: %s %s", self.place(number), error.reason, error.detail
            )
            ids = np.full(2, self.encode.snapshot.eod_id or 0)
            return Example(ids, np.zeros(2, np.uint8), {"dropped": error.reason})

    def strictly(self, number: int) -> Example:
        """Encode a row, or raise `RowError` if it cannot be used."""
        try:
            row = json.loads(self.lines[number])
            if isinstance(row, dict):
                return self.encode(row)
        except UnicodeError:
            raise RowError(Dropped.INVALID_UNICODE) from None
        except json.JSONDecodeError as error:
            raise RowError(Dropped.INVALID_JSON, error.msg) from None
        raise RowError(Dropped.INVALID_JSON, "not a JSON object")

    def place(self, number: int) -> str:
        """Say where a row is, for a message."""
        return f"{self.lines.path}, offset {self.lines.starts[number]}"

    def require_usable(self) -> None:
        """Fail now if most of a spread of rows cannot be used."""
        numbers = range(0, len(self), max(len(self) // 32, 1))
        failures = []
        for number in numbers:
            try:
                self.strictly(number)
            except RowError as error:
                failures.append(f"{self.place(number)}: {error.reason} {error.detail}".strip())
        if 2 * len(failures) > len(numbers):
            message = f"{len(failures)} of {len(numbers)} rows tried cannot be used; {failures[0]}"
            raise TrainingError(message, "check `dataset_kwargs` and `seq_length` against the rows")
