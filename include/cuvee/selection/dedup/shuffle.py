"""How dedup's jobs hand records to each other: a file from each job, with a piece for each reader.

A record is a row of 64-bit integers. The files are sealed like the rest of the cache, and a job
must write the same bytes whenever it runs, since a retry may replace a file that is being read.
"""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from cuvee.core.memory import job_memory
from cuvee.core.threads import read_ahead
from cuvee.core.units import MIB
from cuvee.store import Store
from cuvee.store.sealed import DamagedCacheError, read_sealed, sealed_writer, write_sealed

Records = NDArray[np.int64]

_INDEX = ".index"
_WORD = 8
_READ_SIZE = 2 * MIB
_READ_THREADS = 16
_LARGEST_RUN = 64 * MIB


class Buckets:
    """Sorts records into numbered buckets, and spills to a temporary file as memory fills."""

    def __init__(self, count: int, width: int) -> None:
        self._count, self._width = count, width
        # Sorting a run takes about four times its size.
        self._run_size = min(job_memory() // 8, _LARGEST_RUN)
        self._held: list[tuple[Records, NDArray[np.int64]]] = []
        self._held_size = 0
        self._file: IO[bytes] | None = None
        self._spilled: list[NDArray[np.int64]] = []
        """For each spilled run, where its buckets begin in the file, and where the last ends."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        if self._file:
            self._file.close()

    def add(self, records: Records, buckets: NDArray[np.int64]) -> None:
        """Put each record into the bucket of its number."""
        self._held.append((records, buckets))
        self._held_size += records.nbytes
        if self._held_size >= self._run_size:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            records, starts = self._sorted_run()
            self._spilled.append(self._file.tell() + starts * self._width * _WORD)
            self._file.write(records.data)

    def contents(self) -> Iterator[Iterator[Records]]:
        """Each bucket's records in the order that they were added, a bounded block at a time."""
        records, starts = self._sorted_run()
        for bucket in range(self._count):
            yield chain(self._read_spilled(bucket), [records[starts[bucket] : starts[bucket + 1]]])

    def _sorted_run(self) -> tuple[Records, NDArray[np.int64]]:
        """Take the held records, ordered by bucket, with the place where each bucket begins."""
        records = joined((records for records, _ in self._held), self._width)
        buckets = np.concatenate([np.empty(0, np.int64), *(buckets for _, buckets in self._held)])
        self._held, self._held_size = [], 0
        # numpy sorts integers of up to 16 bits in linear time.
        order = np.argsort(buckets.astype(np.min_scalar_type(self._count)), kind="stable")
        sizes = np.bincount(buckets, minlength=self._count)
        return records.take(order, axis=0), np.concatenate([[0], np.cumsum(sizes)])

    def _read_spilled(self, bucket: int) -> Iterator[Records]:
        for starts in self._spilled:
            assert self._file is not None
            self._file.seek(int(starts[bucket]))
            data = self._file.read(int(starts[bucket + 1] - starts[bucket]))
            yield np.frombuffer(data, np.int64).reshape(-1, self._width)


def joined(blocks: Iterable[Records], width: int) -> Records:
    """All the records of some blocks, of which there may be none."""
    return np.concatenate([np.empty((0, width), np.int64), *blocks])


def write_pieces(store: Store, key: str, pieces: Iterable[Iterable[Records]]) -> None:
    """Write a file of pieces, and then the index that marks it as done."""
    ends = [0]
    with sealed_writer(store, key) as writer:
        for piece in pieces:
            for records in piece:
                writer.write(records.astype("<i8", copy=False).tobytes())
            ends.append(writer.tell())
    write_sealed(store, key + _INDEX, np.array(ends, "<i8").tobytes())


def is_written(store: Store, key: str) -> bool:
    """Whether a job has finished its file."""
    return store.stat(key + _INDEX) is not None


def unwritten(store: Store, folder: str, count: int) -> list[int]:
    """Which of a folder's files, named from 0 to below `count`, have not been finished."""
    names = set(store.children(folder))
    return [number for number in range(count) if f"{number}{_INDEX}" not in names]


def read_piece(store: Store, key: str, piece: int, width: int) -> Iterator[Records]:
    """One piece of a file, a bounded block at a time.

    A damaged or missing file raises `DamagedCacheError`, and from then on counts as unwritten.
    """

    def read(name: str, start: int, end: int) -> Records:
        data = read_sealed(store, name, start, end)
        if data is None or len(data) != end - start:
            store.delete(key + _INDEX)
            message = f"{store.uri(key)} is damaged or gone"
            raise DamagedCacheError(message, "run again, which makes it anew")
        return np.frombuffer(data, "<i8")

    start, end = read(key + _INDEX, piece * _WORD, (piece + 2) * _WORD).tolist()
    step = _READ_SIZE - _READ_SIZE % (width * _WORD)
    for position in range(start, end, step):
        yield read(key, position, min(position + step, end)).reshape(-1, width)


def read_from_each(store: Store, keys: list[str], piece: int, width: int) -> Iterator[Records]:
    """The same piece of many files. Most are small, so their first blocks are fetched ahead."""

    def begin(key: str) -> Iterator[Records]:
        blocks = read_piece(store, key, piece, width)
        return chain(list(islice(blocks, 1)), blocks)

    return chain.from_iterable(read_ahead(begin, keys, _READ_THREADS))
