import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise
from types import SimpleNamespace

import pytest

from cuvee.core import threads
from cuvee.core.errors import StoreError
from cuvee.store import MissingKeyError, chunked, open_store, sealed


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.full)])
def store(request, tmp_path):
    return open_store(request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path))


def test_reads_ranges_and_listings(store):
    store.put("a/b/one", b"0123456789")
    store.put("a/two", b"")
    store.put("ab/three", b"x")
    assert (store.read("a/b/one", 2, 5), store.read("a/b/one", 8, 99)) == (b"234", b"89")
    assert (store.read("a/b/one", 10, 12), store.read("a/two")) == (b"", b"")
    assert list(store.stream("a/b/one", 5)) == [b"01234", b"56789"]
    assert store.children("a") == ["b", "two"]
    assert {stat.key: stat.size for stat in store.walk("a")} == {"a/b/one": 10, "a/two": 0}
    store.delete_folder("a")
    store.delete("a/two")
    assert (store.stat("a/two"), store.size("ab/three")) == (None, 1)
    with pytest.raises(MissingKeyError):
        store.read("a/two")


def test_a_large_object_is_written_in_pieces(store):
    data = random.Random(0).randbytes(35 * 2**20)
    with store.writer("large") as write:
        for start in range(0, len(data), 3_000_001):
            write(memoryview(data)[start : start + 3_000_001])
        assert store.stat("large") is None
    assert store.read("large") == data


@pytest.mark.parametrize("size", [1, 20 * 2**20])
def test_a_failed_write_leaves_the_old_object(store, size):
    def interrupted():
        with store.writer("folder/key") as write:
            write(bytes(size))
            raise KeyboardInterrupt

    store.put("folder/key", b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [stat.size for stat in store.walk("folder")] == [3]


def test_a_swap_has_one_winner(store):
    version = None
    for round_ in range(5):
        values = [b"%d.%d" % (round_, writer) for writer in range(6)]
        with ThreadPoolExecutor(6) as pool:
            won = list(pool.map(store.swap, ["pointer"] * 6, values, [version] * 6))
        data, version = store.read_versioned("pointer")
        assert won == [value == data for value in values]


def test_keys_cannot_leave_the_store(store):
    with pytest.raises(StoreError, match="outside the store"):
        store.read("shards/../../secret")


def test_a_chunked_file_notices_damage_in_the_range_read(store, monkeypatch):
    monkeypatch.setattr(chunked, "CHUNK_SIZE", 2 * sealed.PAGE_SIZE)
    rng = random.Random(1)
    data = rng.randbytes(5 * sealed.PAGE_SIZE + 7)
    writer = chunked.ChunkedWriter(store, "raw/file")
    writer.write(data)
    file = writer.commit()
    for _ in range(20):
        start, end = sorted(rng.randrange(len(data) + 9) for _ in "ab")
        assert file.read(start, end) == data[start:end]
    key = f"raw/file/{file.index.chunks[1]}"
    store.put(key, bytes([store.read(key)[0] ^ 1]) + store.read(key)[1:])
    with pytest.raises(sealed.DamagedCacheError):
        file.read(2 * sealed.PAGE_SIZE + 50, 2 * sealed.PAGE_SIZE + 60)
    assert chunked.open_chunked(store, "raw/file") is None


@pytest.mark.full
def test_s3_failures_say_what_to_do(s3, monkeypatch):
    with pytest.raises(StoreError, match="create the bucket"):
        open_store("s3://no-such-bucket/x").children("blends")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(StoreError, match="check the credentials"):
        open_store(s3).put("key", b"")


def test_threads_take_over_only_from_calls_that_wait(monkeypatch):
    clock = SimpleNamespace(now=0.0, thread_time=lambda: 0.0)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(threads, "time", clock)
    caller = threading.get_ident()

    def call(number):
        clock.now += number == 2
        return number, threading.get_ident() == caller

    assert list(threads.map_hiding_waits(call, range(20))) == [(n, n <= 2) for n in range(20)]


def test_a_sealed_file_is_the_same_however_it_is_written_and_read(store):
    rng = random.Random(2)
    data = rng.randbytes(7 * sealed.PAGE_SIZE + 11)
    cuts = sorted([0, len(data), sealed.PAGE_SIZE, *(rng.randrange(len(data)) for _ in range(9))])
    with sealed.sealed_writer(store, "raw/pieces") as writer:
        for start, end in pairwise(cuts):
            writer.write(data[start:end])
    sealed.write_sealed(store, "raw/whole", data)
    assert store.read("raw/pieces") == store.read("raw/whole")
    for start, end in combinations(cuts, 2):
        assert sealed.read_sealed(store, "raw/pieces", start, end) == data[start:end]


def test_a_cached_value_with_one_wrong_digit_is_not_believed(store):
    sealed.cache_value(store, "raw/groups.json", 12)
    assert sealed.cached_value(store, "raw/groups.json", int) == 12
    store.put("raw/groups.json", b"13" + store.read("raw/groups.json")[2:])
    assert sealed.cached_value(store, "raw/groups.json", int) is None


def test_children_can_be_asked_for_by_prefix(store):
    for name in ("1-2.a", "1-2.b", "1-20.a"):
        store.put(f"parts/x/{name}", b"")
    assert store.children("parts/x", "1-2.") == ["1-2.a", "1-2.b"]
