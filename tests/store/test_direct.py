"""Large shards go to a local disk, and come back from it, past the page cache."""

import errno
import fcntl
import os
import random
import resource
import time

import numpy as np
import pytest

from cuvee.core.errors import FullDiskError, QualityError, StoreError
from cuvee.core.units import KIB
from cuvee.outputs.megatron import scan
from cuvee.store import MissingKeyError, direct
from cuvee.store.local import LocalStore
from tests.support.data import text_rows

BLOCK = 4 * KIB
DIRECT_FLAG = getattr(os, "O_DIRECT", 0)
KEY = "shards/large.bin"


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(direct, "BLOCK_SIZE", BLOCK)


@pytest.fixture
def store(tmp_path):
    return LocalStore(str(tmp_path))


def write_in_pieces(store, data, seed=0):
    sizes, start = random.Random(seed), 0
    with store.writer(KEY, expected_size=BLOCK) as write:
        while start < len(data):
            size = sizes.choice([0, 1, 999, BLOCK, 3 * BLOCK + 5])
            write(data[start : start + size])
            start += size


def read_back(store, start, end):
    return b"".join(bytes(piece) for piece in store.read_back(KEY, start, end))


def refuse_the_flag(patch):
    control = fcntl.fcntl

    def refusing(file, command, argument=0):
        if command == fcntl.F_SETFL and argument & DIRECT_FLAG:
            raise OSError(errno.EINVAL, "Invalid argument")
        return control(file, command, argument)

    patch.setattr(fcntl, "fcntl", refusing)


SYSTEMS = {
    "this one": lambda patch: None,
    "no such flag": lambda patch: patch.delattr(os, "O_DIRECT", raising=False),
    # The system itself then refuses each transfer.
    "larger sectors": lambda patch: patch.setattr(direct, "BLOCK_SIZE", BLOCK + 4),
}
if DIRECT_FLAG:
    SYSTEMS["the flag is refused"] = refuse_the_flag


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 20 * BLOCK, 33 * BLOCK + 77])
def test_any_range_reads_back_as_it_was_written(store, monkeypatch, system, size):
    SYSTEMS[system](monkeypatch)
    chance = random.Random(size)
    data = chance.randbytes(size)
    write_in_pieces(store, data, seed=size)
    assert store.read(KEY) == data
    assert read_back(store, 0, size + 3 * BLOCK) == data
    for _ in range(10):
        start, end = sorted(chance.randrange(size + BLOCK) for _ in range(2))
        assert read_back(store, start, end) == data[start:end]


def test_whole_blocks_bypass_the_page_cache_both_ways(store, monkeypatch):
    were_direct = {"write": [], "preadv": []}

    def spy_on(name):
        transfer = getattr(os, name)

        def spy(descriptor, *arguments):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            were_direct[name].append(flags & DIRECT_FLAG == DIRECT_FLAG)
            return transfer(descriptor, *arguments)

        monkeypatch.setattr(os, name, spy)

    spy_on("write")
    spy_on("preadv")
    write_in_pieces(store, bytes(3 * BLOCK + 1))
    # The size of the file decides, and not that of the range.
    read_back(store, BLOCK - 1, BLOCK + 1)
    assert were_direct == {"write": [True] * 3, "preadv": [True] * 2}


def test_the_last_bytes_are_synced_before_the_file_has_its_name(store, monkeypatch):
    synced = []

    def record(descriptor):
        synced.append((os.fstat(descriptor).st_size, store.stat(KEY)))

    monkeypatch.setattr(os, "fsync", record)
    write_in_pieces(store, bytes(BLOCK + 7))
    assert synced[0] == (BLOCK + 7, None)


def test_a_slow_disk_holds_the_writer_back(store, monkeypatch):
    blocks, new_block = [], direct._new_block

    def counted():
        blocks.append(new_block())
        return blocks[-1]

    monkeypatch.setattr(direct, "_new_block", counted)
    monkeypatch.setattr(os, "fsync", lambda _: time.sleep(0.01))
    write_in_pieces(store, bytes(40 * BLOCK))
    assert len(blocks) <= 5


def test_a_view_of_numbers_is_written_as_its_bytes(store):
    ids = np.arange(BLOCK + 1, dtype=np.uint32)
    with store.writer(KEY, expected_size=BLOCK) as write:
        write(ids.data)
    assert store.read(KEY) == ids.tobytes()


def test_a_write_that_falls_short_says_that_there_is_no_room(store):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (2 * BLOCK, 2 * BLOCK + 512, 2 * BLOCK + 100):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(FullDiskError, match="File too large"):
                write_in_pieces(store, bytes(3 * BLOCK))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(store.walk("shards")) == []


def test_a_failed_sync_along_the_way_is_not_forgotten(store, monkeypatch):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fail_once(descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(StoreError, match="Input/output error"):
        write_in_pieces(store, bytes(5 * BLOCK))
    assert list(store.walk("shards")) == []


def test_a_missing_shard_is_named(store):
    with pytest.raises(MissingKeyError, match=r"large\.bin does not exist"):
        read_back(store, 0, 2 * BLOCK)


def test_a_build_has_the_same_release_with_and_without(project, monkeypatch):
    monkeypatch.setattr(scan, "_ENTRIES_AT_ONCE", 150)
    directly = project.build_file(text_rows(400))
    (shard,) = directly.sources[0]["shards"]
    data = directly.store.read(f"{shard['prefix']}.bin")
    assert len(data) > 5 * BLOCK
    monkeypatch.setattr(direct, "BLOCK_SIZE", 1024 * KIB)
    usual = project.build("other")
    assert usual.result.release == directly.result.release
    assert usual.store.read(f"{shard['prefix']}.bin") == data


def test_a_block_that_reaches_the_disk_wrongly_fails_the_build(project, monkeypatch):
    write, flips = os.write, [1]

    def with_a_flipped_bit(descriptor, data):
        if len(data) == BLOCK and flips:
            data[100] ^= flips.pop()
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", with_a_flipped_bit)
    with pytest.raises(QualityError, match="does not match its hash"):
        project.build_file(text_rows(400))
