"""What a job hands to its spare cores gives the hashes that one core gives."""

import hashlib
import random
import threading
import time

import pytest
from blake3 import blake3

from cuvee.core import trailing
from cuvee.core.jobs import Job, cores_for_each_job, offering_spare_thread, spare_thread
from cuvee.outputs.megatron import writer
from cuvee.runners.pool import run_jobs
from cuvee.sources.locations import disk
from cuvee.store import base
from cuvee.tokens import engine
from tests.support.data import text_rows


@pytest.mark.parametrize("share_of_idle_moments", [0, 0.9, 1])
def test_pieces_of_any_size_are_hashed_in_order(monkeypatch, share_of_idle_moments):
    monkeypatch.setattr(trailing, "_LEAST_PIECE", 50)
    rng = random.Random(0)
    pieces = [rng.randbytes(rng.choice([0, 1, 20, 49, 50, 5000])) for _ in range(200)] + [b"end"]
    hasher = trailing.TrailingHasher([hashlib.sha256(), hashlib.md5()])
    with offering_spare_thread(lambda: rng.random() < share_of_idle_moments):
        for piece in pieces:
            hasher.update(memoryview(piece))
    whole = b"".join(pieces)
    expected = [hashlib.sha256(whole).hexdigest(), hashlib.md5(whole).hexdigest()]
    assert hasher.hexdigests() == expected
    assert hasher.hexdigests() == expected


@pytest.mark.parametrize("failing", [0, 19])
def test_a_write_that_fails_on_its_thread_fails_the_block(monkeypatch, failing):
    monkeypatch.setattr(trailing, "_LEAST_PIECE", 1)

    def write(piece):
        if piece[0] == failing:
            raise OSError("the disk is full")

    def write_all():
        with offering_spare_thread(lambda: True), trailing.writing_behind(write) as behind:
            for number in range(20):
                behind(memoryview(bytes([number])))

    with pytest.raises(OSError, match="the disk is full"):
        write_all()


@pytest.mark.parametrize("size", [100_000, 100_001])
def test_a_large_file_has_one_identity_on_any_number_of_cores(tmp_path, monkeypatch, size):
    monkeypatch.setattr(disk, "_HASHED_ON_ONE_CORE", 1000)
    monkeypatch.setattr(disk, "_HASHED_AT_ONCE", 20_000)
    data = random.Random(0).randbytes(size)
    (tmp_path / "data").write_bytes(data)
    for cores in (1, 2, 4):
        with cores_for_each_job(cores):
            found = disk.hashed(str(tmp_path / "data"), "data")
        assert found.identity == f"blake3:{blake3(data).hexdigest()}"


def test_one_shard_is_written_and_checked_alike_on_two_cores(project, monkeypatch):
    monkeypatch.setattr(trailing, "_LEAST_PIECE", 300)
    monkeypatch.setattr(base, "_PIECE_SIZE", 512)
    alone = project.build_file(text_rows(100), blend={"holdout": {"valid": 0.2}})
    built = project.build("other", workers=2)
    assert built.result.release == alone.result.release
    for shard in built.sources[0]["shards"]:
        data = built.store.read(f"{shard['prefix']}.bin")
        assert hashlib.sha256(data).hexdigest() == shard["bin_sha256"]


def test_a_shard_whose_checksum_is_a_blake3_is_not_written_again(project, monkeypatch):
    """As Cuvee 0.1.0 recorded them."""
    with monkeypatch.context() as patch:
        patch.setattr(writer, "xxh3_128", blake3)
        first = project.build_file(text_rows(50))
    (shard,) = project.store.glob("shards/*.bin")
    shard.touch()
    stamp = shard.stat().st_mtime_ns
    monkeypatch.delattr("cuvee.stages.assemble.write_shards")
    assert project.build().result.release == first.result.release
    assert shard.stat().st_mtime_ns == stamp


def test_a_job_has_a_spare_thread_only_once_a_core_is_idle(tmp_path):
    def last(advance):
        assert spare_thread() is None
        (tmp_path / "looked").touch()
        wait_until(spare_thread)

    def first(advance):
        wait_until((tmp_path / "looked").exists)

    def alone(advance):
        assert spare_thread() is None

    run_jobs("process", [Job(last, 2), Job(first, 1)], 2, lambda _: None)
    run_jobs("process", [Job(alone, 1)], 1, lambda _: None)
    assert spare_thread() is None


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("refuses", [False, True])
def test_a_batch_that_two_threads_encode_has_the_same_ids(project, monkeypatch, refuses):
    rows = [{"text": "long " * 5000}, *text_rows(100)]
    alone = project.build_file(rows)
    threads, fast = set(), engine.Engine.fast

    def watched(self, texts, framed):
        threads.add(threading.get_ident())
        if refuses and rows[-1]["text"] in texts:
            return None
        return fast(self, texts, framed)

    monkeypatch.setattr(engine.Engine, "fast", watched)
    monkeypatch.setattr(engine, "_LEAST_SHARED", 10)
    assert project.build("other", workers=2).documents() == alone.documents()
    assert len(threads) == 2
