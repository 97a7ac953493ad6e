"""WebDataset tars whose bytes depend on nothing but their members' names and contents."""

import io
import tarfile
from collections.abc import Iterator
from urllib.parse import quote

from cuvee.core.hashing import digest

BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)
# So that a name always fits a plain header, and a member's place follows from sizes alone.
_LONGEST_KEY = 90
_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
# A header's fields other than the name, the size and the checksum.
_MODE, _TIME, _REST = _BLANK[100:124], _BLANK[136:148], _BLANK[156:]
_FIXED_SUM = sum(_MODE + _TIME + b" " * 8 + _REST)

# Each member's name and size.
MemberSizes = list[tuple[str, int]]


def safe_key(key: str) -> str:
    """Turn a row's key into a member's name, which may hold no dot and here no folder.

    Different keys stay different.
    """
    safe = quote(key, safe="").replace(".", "%2E")
    return safe if len(safe) <= _LONGEST_KEY else f"{safe[:50]}+{digest(key)}"


def padded(size: int) -> int:
    """Round a member's size up to whole blocks."""
    return size + -size % BLOCK


def members(
    key: str, sizes: MemberSizes, payload: bytes | memoryview
) -> Iterator[bytes | memoryview]:
    """Give the headers, bytes and padding of one sample's members.

    tarfile takes longer over a header than the rest of the work takes over a small image.
    """
    start = 0
    for suffix, size in sizes:
        name, length = f"{key}.{suffix}".encode(), b"%011o\0" % size
        checksum = b"%06o\0 " % (_FIXED_SUM + sum(name) + sum(length))
        yield b"".join((name.ljust(100, b"\0"), _MODE, length, _TIME, checksum, _REST))
        yield payload[start : start + size]
        yield END[: -size % BLOCK]
        start += size


def read_sample(data: bytes) -> tuple[str, dict[str, bytes]]:
    """Unpack the key and the members of the one sample in a range of a tar."""
    with tarfile.open(fileobj=io.BytesIO(data + END), mode="r:") as tar:
        found = {one.name: data[one.offset_data : one.offset_data + one.size] for one in tar}
    parts = {name.partition(".")[2]: content for name, content in found.items()}
    return min(found).partition(".")[0], parts
