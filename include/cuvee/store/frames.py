"""Large cached files that are kept compressed, and are still read by range.

The content is cut into frames of 64 KiB, each compressed by itself with zstd. The frames, and then
a table of where each lies, are the bytes of a chunked file, whose checksums therefore cover both.

A file that mostly repeats another, its *base*, can be kept as the difference. Each frame is then
compressed with the matching range of the base as its dictionary, and takes almost no room. If
the file rewrites its base in small pieces, a `Guesser` makes a closer dictionary out of that range.
"""

import struct
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

from cuvee.core.threads import read_ahead
from cuvee.core.units import KIB
from cuvee.store.base import Store
from cuvee.store.blobs import Blob, Prefetched, joined_ranges
from cuvee.store.chunked import ChunkedFile, ChunkedWriter, open_chunked

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# These three are the stored form. To change any, give the files' folders new names.
FRAME_SIZE = 64 * KIB
_ENTRY = struct.Struct("<QIQI")
# Begins each frame of a file that has a guesser.
_CLUE = struct.Struct("<Q")

_FRAME_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: 3}
# The usual search settles for a recent word, and misses the whole row that is in the dictionary.
_DIFFERENCE_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 3,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    zstd.CompressionParameter.ldm_min_match: 32,
    zstd.CompressionParameter.ldm_hash_rate_log: 3,
    zstd.CompressionParameter.ldm_hash_log: 16,
    # So that another dictionary than the one it was written with can never give other content.
    zstd.CompressionParameter.checksum_flag: 1,
}
_ENTRIES_A_READ = 2048
_FRAMES_A_TASK = 16
_THREADS = 4
# Where a frame lies in its base is an estimate.
_BASE_MARGIN = 2 * KIB
# A frame that stands for more of its base is small beside it anyway, and would be slow to read.
_LONGEST_BASE_RANGE = 4 * FRAME_SIZE
_SHORTEST_DICTIONARY = 8


class Guesser(Protocol):
    """Guesses a frame from its range of the base. A wrong guess costs only room.

    The same arguments must always give the same guess.
    """

    def clue(self, frame: bytes, base: bytes, base_start: int) -> int:
        """A number to keep with the frame and give to `guess`, or 0 to do without a guess."""

    def guess(self, base: bytes, base_start: int, clue: int) -> bytes:
        """Bytes that have as much as possible in common with the frame."""


class Excerpt(NamedTuple):
    """Some of a file's content, and the range of the base that it was made from, if any."""

    data: bytes
    base_start: int = 0
    base_end: int = 0


class _Entry(NamedTuple):
    """A frame's line in the table."""

    start: int
    size: int
    base_start: int
    base_size: int


class FramedFile:
    """A finished file, as a `Blob` of its content. A read decompresses only the frames it needs."""

    def __init__(self, stored: ChunkedFile, base: Blob | None, guesser: Guesser | None) -> None:
        self.size = stored.index.content_size
        self._stored = stored
        self._base = base
        self._guesser = guesser
        self._table_start = stored.size - _frames_in(self.size) * _ENTRY.size
        self._table_pages: dict[int, bytes] = {}
        self._table_lock = threading.Lock()
        # Readers often come back for a little more of the frame in which they stopped.
        self._last_frame = (-1, b"")

    def read(self, start: int, end: int) -> bytes:
        """Read the bytes in `[start, end)`. Damage is discarded, and is an error."""
        end = min(end, self.size)
        if start >= end:
            return b""
        numbers = range(start // FRAME_SIZE, _frames_in(end))
        last_number, last_frame = self._last_frame
        if numbers.start == last_number:
            frames = [last_frame, *self._frames(numbers[1:])]
        else:
            frames = self._frames(numbers)
        self._last_frame = (numbers[-1], frames[-1])
        frames[-1] = frames[-1][: end - numbers[-1] * FRAME_SIZE]
        frames[0] = frames[0][start % FRAME_SIZE :]
        return b"".join(frames)

    def _frames(self, numbers: range) -> list[bytes]:
        """The content of neighbouring frames, from one read of the file and one of its base."""
        if not numbers:
            return []
        entries = [self._entry(number) for number in numbers]
        first, last = entries[0], entries[-1]
        stored = memoryview(self._stored.read(first.start, last.start + last.size))
        base_ranges = [
            range(entry.base_start, entry.base_start + entry.base_size) for entry in entries
        ]
        frames = []
        for entry, base in zip(entries, _read_ranges(self._base, base_ranges), strict=True):
            start = entry.start - first.start
            compressed = stored[start : start + entry.size]
            frames.append(_decompressed(compressed, base, entry.base_start, self._guesser))
        return frames

    def _entry(self, number: int) -> _Entry:
        """The table is read a page at a time, because a part needs little of a large file's."""
        page, place = divmod(number, _ENTRIES_A_READ)
        with self._table_lock:
            if page not in self._table_pages:
                page_size = _ENTRIES_A_READ * _ENTRY.size
                start = self._table_start + page * page_size
                self._table_pages[page] = self._stored.read(start, start + page_size)
        return _Entry(*_ENTRY.unpack_from(self._table_pages[page], place * _ENTRY.size))


def open_framed(
    store: Store, folder: str, base: Blob | None = None, guesser: Guesser | None = None
) -> FramedFile | None:
    """Open the file in this folder, with the base and guesser that wrote it. None if unfinished."""
    stored = open_chunked(store, folder)
    if stored is None:
        return None
    return FramedFile(stored, base, guesser)


def write_framed(
    store: Store,
    folder: str,
    excerpts: Iterable[Excerpt],
    base: Blob | None = None,
    guesser: Guesser | None = None,
) -> FramedFile:
    """Cache the excerpts' bytes as one file. Their ranges affect only how small it is."""
    writer = ChunkedWriter(store, folder)
    table = bytearray()
    size = 0
    tasks = _in_tasks(_cut_into_frames(excerpts))
    with writer.discarding_if_full():
        for task in read_ahead(partial(_compress, base, guesser), tasks, _THREADS):
            for frame, compressed in task:
                base_size = frame.base_end - frame.base_start
                table += _ENTRY.pack(writer.tell(), len(compressed), frame.base_start, base_size)
                writer.write(compressed)
                size += len(frame.data)
        writer.write(table)
        return FramedFile(writer.commit(content_size=size), base, guesser)


def _frames_in(size: int) -> int:
    return (size + FRAME_SIZE - 1) // FRAME_SIZE


def _cut_into_frames(excerpts: Iterable[Excerpt]) -> Iterator[Excerpt]:
    """Excerpts of `FRAME_SIZE` bytes, and then the rest."""
    held: list[Excerpt] = []
    room = FRAME_SIZE
    for excerpt in excerpts:
        start = 0
        while start < len(excerpt.data):
            end = min(start + room, len(excerpt.data))
            held.append(_slice(excerpt, start, end))
            room -= end - start
            start = end
            if not room:
                yield _as_frame(held)
                held, room = [], FRAME_SIZE
    if held:
        yield _as_frame(held)


def _slice(excerpt: Excerpt, start: int, end: int) -> Excerpt:
    """Some of an excerpt, which is taken to follow its base at an even pace."""
    base_size = excerpt.base_end - excerpt.base_start
    return Excerpt(
        excerpt.data[start:end],
        base_start=excerpt.base_start + base_size * start // len(excerpt.data),
        base_end=excerpt.base_start + base_size * end // len(excerpt.data),
    )


def _as_frame(excerpts: list[Excerpt]) -> Excerpt:
    """Join excerpts, with the range of the base that will be their dictionary, if one will."""
    data = b"".join(excerpt.data for excerpt in excerpts)
    start, end = excerpts[0].base_start, excerpts[-1].base_end
    if not 0 < end - start <= _LONGEST_BASE_RANGE:
        return Excerpt(data)
    return Excerpt(data, base_start=max(start - _BASE_MARGIN, 0), base_end=end + _BASE_MARGIN)


def _in_tasks(frames: Iterator[Excerpt]) -> Iterator[list[Excerpt]]:
    while task := list(islice(frames, _FRAMES_A_TASK)):
        yield task


def _compress(
    base: Blob | None, guesser: Guesser | None, frames: list[Excerpt]
) -> list[tuple[Excerpt, bytes]]:
    base_ranges = [range(frame.base_start, frame.base_end) for frame in frames]
    return [
        (frame, _compressed(frame, of_base, guesser))
        for frame, of_base in zip(frames, _read_ranges(base, base_ranges), strict=True)
    ]


def _compressed(frame: Excerpt, base: bytes, guesser: Guesser | None) -> bytes:
    """A frame as it is stored, given its range of the base."""
    header, dictionary = b"", base
    if guesser:
        clue = guesser.clue(frame.data, base, frame.base_start)
        header = _CLUE.pack(clue)
        if clue:
            dictionary = guesser.guess(base, frame.base_start, clue)
    options = _DIFFERENCE_OPTIONS if dictionary else _FRAME_OPTIONS
    return header + zstd.compress(frame.data, options=options, zstd_dict=_for_zstd(dictionary))


def _decompressed(
    stored: memoryview, base: bytes, base_start: int, guesser: Guesser | None
) -> bytes:
    dictionary = base
    if guesser:
        (clue,) = _CLUE.unpack_from(stored)
        stored = stored[_CLUE.size :]
        if clue:
            dictionary = guesser.guess(base, base_start, clue)
    return zstd.decompress(stored, _for_zstd(dictionary))


def _for_zstd(dictionary: bytes) -> tuple[zstd.ZstdDict, int] | None:
    if not dictionary:
        return None
    return zstd.ZstdDict(dictionary.ljust(_SHORTEST_DICTIONARY), is_raw=True).as_prefix


def _read_ranges(base: Blob | None, ranges: list[range]) -> list[bytes]:
    """Each range of the base, with one read for all that touch. Without a base, they are empty."""
    if base is None:
        return [b""] * len(ranges)
    prefetched = Prefetched(base, joined_ranges(ranges, largest_gap=0))
    return [prefetched.read(wanted.start, wanted.stop) if wanted else b"" for wanted in ranges]
