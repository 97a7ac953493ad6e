"""Writes and reads a large local file past the page cache, where the file system allows that.

A shard is written once and checked once. Going through the page cache would cost CPU time, would
push out the cached tokens that the next shard is copied from, and would have the check read memory
and not the disk. The threads here only wait for the disk, so they need no core of their own.
"""

import errno
import fcntl
import mmap
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from io import BufferedReader
from typing import BinaryIO

from cuvee.core.units import MIB
from cuvee.store.base import Bytes

# A direct transfer must begin and end on a sector, in the file and in memory. Whole blocks do.
BLOCK_SIZE = 8 * MIB
# A disk has a cache of its own. Syncing as the file grows keeps the last sync short.
_BLOCKS_PER_SYNC = 4
# Enough for the writer to go on during a sync.
_MOST_BLOCKS_BEHIND = 4
_MOST_BLOCKS_AHEAD = 2


class DirectWriter(ExitStack):
    """Fills blocks, which a thread writes to the disk. The last few bytes are written as usual."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file
        self._thread = self.enter_context(ThreadPoolExecutor(1))
        self._behind: deque[Future[memoryview]] = deque()
        self._block = _new_block()
        self._filled = 0
        self._blocks_written = 0

    def write(self, data: Bytes) -> None:
        """Append bytes. This may raise the error of an earlier block."""
        rest = memoryview(data).cast("B")
        while rest:
            size = min(len(rest), BLOCK_SIZE - self._filled)
            self._block[self._filled : self._filled + size] = rest[:size]
            self._filled += size
            rest = rest[size:]
            if self._filled == BLOCK_SIZE:
                self._hand_over()

    def flush(self) -> None:
        """Write the last bytes, and wait until all are on the disk."""
        for writing in self._behind:
            writing.result()
        self._file.write(self._block[: self._filled])
        self._file.flush()
        os.fsync(self._file.fileno())

    def _hand_over(self) -> None:
        """Give the full block to the thread, and take one that it is done with, or a new one."""
        self._behind.append(self._thread.submit(self._write_block, self._block))
        self._filled = 0
        if self._behind[0].done() or len(self._behind) > _MOST_BLOCKS_BEHIND:
            self._block = self._behind.popleft().result()
        else:
            self._block = _new_block()

    def _write_block(self, block: memoryview) -> memoryview:
        written = _directly(self._file, lambda descriptor: os.write(descriptor, block))
        # A write also falls short on a disk that is filling up, which this one then reports.
        self._file.write(block[written:])
        self._file.flush()
        self._blocks_written += 1
        if self._blocks_written % _BLOCKS_PER_SYNC == 0:
            os.fsync(self._file.fileno())
        return block


def read_direct(file: BufferedReader, start: int, end: int) -> Iterator[memoryview]:
    """The bytes in `[start, end)`, or fewer if the file ends. Each piece lasts until the next."""
    blocks = [_new_block() for _ in range(_MOST_BLOCKS_AHEAD + 1)]

    def read_block(number: int) -> memoryview:
        block, position = blocks[number % len(blocks)], number * BLOCK_SIZE
        size = _directly(file, lambda descriptor: os.preadv(descriptor, [block], position))
        if size < BLOCK_SIZE:
            file.seek(position + size)
            size += file.readinto(block[size:])
        return block[max(start - position, 0) : min(end - position, size)]

    ahead: deque[Future[memoryview]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for number in range(start // BLOCK_SIZE, (end + BLOCK_SIZE - 1) // BLOCK_SIZE):
            ahead.append(thread.submit(read_block, number))
            if len(ahead) > _MOST_BLOCKS_AHEAD:
                yield ahead.popleft().result()
        for reading in ahead:
            yield reading.result()


def _directly(file: BinaryIO, transfer: Callable[[int], int]) -> int:
    """Make a transfer on the file's descriptor a direct one. It moves 0 bytes if it is refused."""
    usual = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, usual | getattr(os, "O_DIRECT", 0))
        return transfer(file.fileno())
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, usual)


def _new_block() -> memoryview:
    block = mmap.mmap(-1, BLOCK_SIZE, mmap.MAP_PRIVATE)
    # In huge pages, where the system has them, a block reaches the disk in few requests.
    with suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(block)
