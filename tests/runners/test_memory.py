"""A stage's `memory` limits its workers, and tells their jobs when to spill."""

import os

import pytest
from msgspec import to_builtins

from cuvee.core.jobs import Job
from cuvee.core.memory import job_memory, stage_memory
from cuvee.core.threads import read_ahead
from cuvee.core.units import GIB, MIB
from cuvee.outputs.megatron import ledger_documents, scan
from cuvee.outputs.megatron.checks import check_written
from cuvee.releases.catalog import open_release
from cuvee.runners.pool import available_cpus, run_jobs
from cuvee.runners.subprocesses import StageRequest, run_in_subprocess
from cuvee.spec.requests import Request
from cuvee.stages import assemble, publish
from cuvee.stages.plan import plan
from cuvee.stages.resolve import resolve
from cuvee.store import base, s3
from tests.support.data import text_rows


@pytest.mark.parametrize(
    ("memory", "expected", "is_forked"),
    [
        (None, GIB, True),
        (256 * MIB, 192 * MIB, False),
        (GIB, 384 * MIB, False),
        # Two of the three workers fit.
        (1280 * MIB, 256 * MIB, True),
        (2 * GIB, 384 * MIB, True),
    ],
)
def test_workers_share_the_memory(tmp_path, memory, expected, is_forked):
    def work(advance):
        (on_a_thread,) = read_ahead(lambda _: job_memory(), [0])
        (tmp_path / str(os.getpid())).write_text(str(on_a_thread))

    with stage_memory(memory):
        run_jobs("process", [Job(work, 1)] * 3, 3, lambda _: None)
    assert {int(path.read_text()) for path in tmp_path.iterdir()} == {expected}
    assert (tmp_path / str(os.getpid())).exists() != is_forked
    assert job_memory() == GIB


def test_a_build_gives_each_stage_its_own_and_spilling_changes_nothing(project, monkeypatch):
    seen = {}

    def spy_on(module, name):
        function = getattr(module, name)

        def spy(*arguments):
            seen[name] = job_memory()
            return function(*arguments)

        monkeypatch.setattr(module, name, spy)

    spy_on(assemble, "write_shards")
    spy_on(publish, "_move_pointer")
    monkeypatch.setattr(ledger_documents, "_SHARES_OF_MEMORY", 16 * MIB)
    monkeypatch.setattr(scan, "_ENTRIES_AT_ONCE", 7)
    monkeypatch.setattr(base, "_PIECE_SIZE", 100)
    resources = {"assemble": {"memory": "1GiB"}, "publish": {"memory": "2GiB"}}
    built = project.build_file(text_rows(20), blend={"resources": resources})
    assert seen == {"write_shards": 384 * MIB, "_move_pointer": 1408 * MIB}

    manifest = open_release(built.store, "mix").manifest
    (ledger,), (shard,) = manifest.sources[0].ledgers, manifest.sources[0].shards
    data = bytearray(built.store.read(f"{shard.prefix}.bin"))
    data[0] ^= 1
    data[-2] ^= 1
    built.store.put(f"{shard.prefix}.bin", data)
    found = "; ".join(check_written(built.store, ledger, [shard], manifest.tokenizer))
    assert "1 documents lack their end-of-document token" in found
    assert "2 documents do not hold the ids" in found


@pytest.mark.parametrize(
    ("memory", "piece_size", "expected"),
    [(None, 16, 4), (None, 128, 3), (256 * MIB, 16, 4), (256 * MIB, 128, 1), (4 * GIB, 128, 4)],
)
def test_a_huge_upload_sends_fewer_pieces_at_once(memory, piece_size, expected):
    with stage_memory(memory):
        assert s3._pieces_in_flight(piece_size * MIB) == expected


@pytest.mark.full
@pytest.mark.skipif(available_cpus() < 2, reason="needs two cores")
def test_a_task_starts_only_the_workers_that_fit(project):
    for number in range(2):
        project.write(f"data/{number}.jsonl", text_rows(20, seed=number))
    (batch,) = plan(resolve(Request(blend=str(project.blend("data")), store=str(project.store))))
    lines = []
    request = StageRequest("process", to_builtins(batch), "data", cpus=2, memory=GIB)
    assert run_in_subprocess(request, {}, lines.append).failure is None
    assert "the `memory` of process holds 1 of its 2 workers" in lines
