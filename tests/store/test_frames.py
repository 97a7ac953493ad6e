import random

import pytest

from cuvee.store import chunked, frames, open_store, sealed
from cuvee.store.blobs import joined_ranges
from cuvee.store.frames import FRAME_SIZE, Excerpt, open_framed, write_framed


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


def stored_size(store, folder):
    return sum(stat.size for stat in store.walk(folder))


def assert_ranges(file, data):
    rng = random.Random(0)
    assert (file.size, file.read(0, len(data) + 1)) == (len(data), data)
    for _ in range(60):
        start = rng.randrange(len(data) + 9)
        end = start + rng.choice([0, 1, 900, FRAME_SIZE, 3 * FRAME_SIZE])
        assert file.read(start, end) == data[start:end]


@pytest.mark.parametrize("size", [0, 1, FRAME_SIZE, 9 * FRAME_SIZE + 7])
def test_any_range_reads_back(store, monkeypatch, size):
    monkeypatch.setattr(chunked, "CHUNK_SIZE", sealed.PAGE_SIZE)
    monkeypatch.setattr(frames, "_ENTRIES_A_READ", 4)
    data = random.Random(1).randbytes(size).hex().encode()[:size]
    assert open_framed(store, "raw/file") is None
    write_framed(store, "raw/file", map(Excerpt, [data[:5], b"", data[5:]]))
    assert_ranges(open_framed(store, "raw/file"), data)
    assert stored_size(store, "raw/file") < 0.6 * size + 200


@pytest.mark.parametrize(("base_end", "largest_share"), [(500_000, 0.05), (3, 1.1), (10**9, 1.1)])
def test_a_difference_is_right_whatever_its_ranges(store, base_end, largest_share):
    original = random.Random(1).randbytes(500_000)
    data = original.replace(b"\n", b"\\n")
    base = write_framed(store, "raw/base", [Excerpt(original)])
    write_framed(store, "raw/file", [Excerpt(data, 0, base_end)], base)
    assert_ranges(open_framed(store, "raw/file", base), data)
    assert stored_size(store, "raw/file") < largest_share * len(data)


def test_a_small_read_decompresses_only_its_frames(store, monkeypatch):
    file = write_framed(store, "raw/file", [Excerpt(bytes(50 * FRAME_SIZE))])
    calls, decompress = [], frames.zstd.decompress
    monkeypatch.setattr(frames.zstd, "decompress", lambda *a: calls.append(1) or decompress(*a))
    file.read(20 * FRAME_SIZE - 10, 20 * FRAME_SIZE + 10)
    file.read(20 * FRAME_SIZE + 10, 20 * FRAME_SIZE + 2000)
    assert len(calls) == 2


@pytest.mark.parametrize("place", [0, -20], ids=["frame", "table"])
def test_damage_is_noticed_and_discarded(store, place):
    write_framed(store, "raw/file", [Excerpt(random.Random(1).randbytes(3 * FRAME_SIZE))])
    key = f"raw/file/{store.children('raw/file')[0]}"
    data = bytearray(store.read(key))
    data[place] ^= 1
    store.put(key, data)
    with pytest.raises(sealed.DamagedCacheError):
        open_framed(store, "raw/file").read(0, 10)
    assert open_framed(store, "raw/file") is None


def test_ranges_are_joined_across_small_gaps():
    ranges = [range(50, 60), range(10), range(2, 5), range(30, 30), range(15, 20)]
    assert joined_ranges(ranges, largest_gap=5) == [range(20), range(50, 60)]
