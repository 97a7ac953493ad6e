"""What a ledger says of a shard's documents, held until the shard has been read beside it."""

import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cuvee.core import arrow
from cuvee.core.memory import job_memory
from cuvee.outputs.megatron.scan import ScannedDocuments

_RECORD = np.dtype([("tokens", np.int32), ("id_sum", np.uint32), ("eod", np.bool_)])
# A job has one for each split, and the shard's own lengths besides.
_SHARES_OF_MEMORY = 8


class LedgerDocuments:
    """One split's documents. Past a share of the job's memory they go to a temporary file."""

    def __init__(self, split: str, eod_id: int | None) -> None:
        self._split = split
        self._eod_id = eod_id
        self._file = tempfile.SpooledTemporaryFile(job_memory() // _SHARES_OF_MEMORY)  # noqa: SIM115
        self._added = 0
        self._compared = 0
        self._lengths_differ = False
        self._unclosed = 0
        self._differing = 0

    def add(self, rows: pa.Table) -> None:
        """Take those of a ledger's next rows that are in this split."""
        codes, names = arrow.label_codes(rows, "split")
        if self._split not in names:
            return
        chosen = codes == names.index(self._split)
        records = np.empty(np.count_nonzero(chosen), _RECORD)
        for name in ("tokens", "id_sum", "eod"):
            records[name] = arrow.numbers(rows, name)[chosen]
        self._file.write(records.tobytes())
        self._added += len(records)

    def compare(self, found: ScannedDocuments) -> None:
        """Hold the shard's next documents to their length, last id and sum of ids in the ledger."""
        count = len(found.lengths)
        self._file.seek(self._compared * _RECORD.itemsize)
        records = np.frombuffer(self._file.read(count * _RECORD.itemsize), _RECORD)
        self._compared += count
        if not np.array_equal(found.lengths, records["tokens"]):
            self._lengths_differ = True
            return
        self._unclosed += int(np.count_nonzero(found.last_ids[records["eod"]] != self._eod_id))
        self._differing += int(np.count_nonzero(found.id_sums != records["id_sum"]))

    def problems(self) -> Iterator[str]:
        """Say how the shard differs, once all of it has been compared."""
        if self._lengths_differ or self._compared != self._added:
            yield "its document lengths differ from the ledger's"
            return
        if self._unclosed:
            yield f"{self._unclosed:,} documents lack their end-of-document token"
        if self._differing:
            yield f"{self._differing:,} documents do not hold the ids that the ledger recorded"

    def close(self) -> None:
        self._file.close()
