"""Curriculum order: easy to hard, with reasoning on and off in turns. It sorts on disk."""

import heapq
import os
import struct
import tempfile
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from cuvee.core.units import MIB

RUN_SIZE = 16 * MIB
# About what Python spends on holding one record.
_OVERHEAD = 128
_HEADER = struct.Struct("<qq")


class ExternalSorter:
    """Sorts more records than fit in memory: by difficulty, and then in the order they came."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._held: list[tuple[int, bytes]] = []
        self._held_size = 0
        self._ends = [0]

    def add(self, difficulty: int, record: bytes) -> None:
        """Take a record. Each `RUN_SIZE` of them goes to a temporary file as one sorted run."""
        self._held.append((difficulty, record))
        self._held_size += len(record) + _OVERHEAD
        if self._held_size >= RUN_SIZE:
            self._spill()

    def sorted(self) -> Iterator[bytes]:
        """Merge the runs. Nothing may be added afterwards."""
        self._spill()
        runs = map(self._run, self._ends, self._ends[1:])
        return (self._read(position, size) for _, position, size in heapq.merge(*runs))

    def close(self) -> None:
        self._file.close()

    def _spill(self) -> None:
        for difficulty, record in sorted(self._held, key=itemgetter(0)):
            self._file.write(_HEADER.pack(difficulty, len(record)) + record)
        self._file.flush()
        self._ends.append(self._file.tell())
        self._held, self._held_size = [], 0

    def _run(self, position: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each record's difficulty, place and size. A waiting run holds no record in memory."""
        while position < end:
            difficulty, size = _HEADER.unpack(self._read(position, _HEADER.size))
            yield difficulty, position + _HEADER.size, size
            position += _HEADER.size + size

    def _read(self, position: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, position)


def in_turns(first: Iterator[bytes], second: Iterator[bytes], chunk_size: int) -> Iterator[bytes]:
    """Take `chunk_size` records from each in turn. When one ends, the other's rest follows."""
    while True:
        is_done = True
        for records in (first, second):
            for record in islice(records, chunk_size):
                is_done = False
                yield record
        if is_done:
            return
