"""Deaths, races and damage all end in the right release."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from cuvee.core.errors import StoreError
from cuvee.outputs.published import all_releases
from cuvee.releases.catalog import latest_release
from cuvee.releases.verify import verify_release
from cuvee.sources import cuts
from cuvee.stages import publish
from cuvee.store import open_store
from cuvee.store.local import LocalStore
from tests.support.data import chat_rows, jsonl, parquet, text_rows
from tests.support.flaky import Proxy
from tests.support.forked import kill, start_build
from tests.support.hub import Fault
from tests.support.servers import require

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def expected(project, hub, monkeypatch):
    """The right release. The project's store starts with an earlier one as its latest."""
    monkeypatch.setattr(cuts, "PART_SIZE", 150_000)
    project.build_file(text_rows(150, seed=9))
    files = {
        "a.jsonl.gz": gzip.compress(jsonl(text_rows(1500))),
        "b.parquet": parquet(text_rows(1500, seed=1), row_group_size=100),
    }
    hub.commit("acme/web", files)
    project.write("chat.jsonl", chat_rows(1500))
    project.blend(
        {"hf_dataset": "acme/web", "files": "*.*"},
        {"path": "chat.jsonl", "content_field": "messages", "max_samples": 900},
        holdout={"valid": 0.05},
        outputs={"megatron": {"shard_size": "200KB"}},
    )
    return project.build("undisturbed")


def assert_recovers(project, store, expected):
    opened = open_store(str(store))
    assert latest_release(opened, "mix")
    assert all(verify_release(release, 1).ok for release in all_releases(opened, "mix"))
    finished = {path: path.stat().st_mtime_ns for path in store.glob("parts/*/[!.]*.json")}
    rerun = project.build(store)
    assert rerun.identity() == expected.identity()
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    latest = latest_release(opened, "mix")
    assert latest.manifest.release == expected.result.release
    assert verify_release(latest, 1).ok


STEPS = {
    "resolve": "/resolved.json",
    "plan": "/plan-0.json",
    "download": "/index.json",
    "process": "1-2of2.parquet",
    "select": "/selection.json",
    "assemble": ".idx",
    "validate": "/quality.json",
    "publish, before the manifest": "/data_blend.txt",
    "publish, before the pointer": "/latest.json",
    "publish, after the pointer": "/finished.json",
}


@pytest.mark.full
@pytest.mark.parametrize("step", STEPS)
def test_kill_at_each_step(project, expected, step):
    def die_on_write():
        writer = LocalStore.writer

        def deadly(store, key, *size):
            if key.endswith(STEPS[step]):
                os.killpg(0, signal.SIGKILL)
            return writer(store, key, *size)

        LocalStore.writer = deadly

    build = start_build(project, project.store, die_on_write)
    build.join()
    assert build.exitcode == -signal.SIGKILL
    assert_recovers(project, project.store, expected)


@pytest.mark.full
@pytest.mark.long
def test_kill_at_fifty_random_moments(project, expected):
    def fresh_store():
        shutil.rmtree(project.folder / "trial", ignore_errors=True)
        return shutil.copytree(project.store, project.folder / "trial")

    started = time.monotonic()
    start_build(project, fresh_store()).join()
    span, rng, killed = time.monotonic() - started, random.Random(0), 0
    while killed < 50:
        store = fresh_store()
        build = start_build(project, store)
        build.join(rng.random() * span)
        if build.exitcode is None:
            kill(build)
        assert build.exitcode in (0, -signal.SIGKILL)
        killed += build.exitcode != 0
        assert_recovers(project, store, expected)


@pytest.mark.parametrize("where", ["local", pytest.param("s3", marks=pytest.mark.full)])
@pytest.mark.parametrize("rival", ["the same", "another"])
def test_two_builds_race(project, expected, where, rival, request):
    import multiprocessing

    store = request.getfixturevalue("s3") if where == "s3" else str(project.folder / "raced")
    barrier, move = multiprocessing.get_context("fork").Barrier(2), publish.move_latest

    def swap_together():
        publish.move_latest = lambda *given: (barrier.wait(120), move(*given))

    builds = [start_build(project, store, swap_together)]
    if rival == "another":
        project.path = project.write(
            "rival.yaml", "name: mix\nseed: 1\n" + project.path.read_text()
        )
    builds.append(start_build(project, store, swap_together))
    for build in builds:
        build.join()
    assert [build.exitcode for build in builds] == [0, 0]
    releases = {r.manifest.release: r for r in all_releases(open_store(store), "mix")}
    assert len(releases) == (1 if rival == "the same" else 2)
    assert all(verify_release(release, 1).ok for release in releases.values())
    assert latest_release(open_store(store), "mix").manifest.release in releases
    manifest = releases[expected.result.release].key("manifest.json")
    assert json.loads(open_store(store).read(manifest)) == expected.manifest


@pytest.mark.parametrize(
    "pattern", ["parts/*/*.bin", "parts/*/*.parquet", "parts/*/*.json", "raw/*/*/0-*"]
)
@pytest.mark.parametrize("damage", ["flipped", "cut"])
def test_a_damaged_cache_heals(project, expected, pattern, damage):
    store = project.folder / "undisturbed"
    for folder in ["blends", "shards", "ledgers", *["parts"] * pattern.startswith("raw")]:
        shutil.rmtree(store / folder)
    paths = list(store.glob(pattern))
    assert paths
    for path in paths:
        data = bytearray(path.read_bytes())
        middle = data.index(b'"rows":') + 7 if path.suffix == ".json" else len(data) // 2
        data[middle] ^= 1
        path.write_bytes(data[:middle] if damage == "cut" else data)
    assert project.build(store).identity() == expected.identity()


def test_cut_downloads_end_in_the_right_release(project, hub, expected):
    hub.faults.append(Fault("GET /cdn/", "cut", times=6))
    assert project.build().identity() == expected.identity()
    assert not hub.faults[0].times


@pytest.mark.full
def test_a_store_that_fails_one_request_in_five(project, expected, seaweedfs, s3, monkeypatch):
    from botocore.retries import standard

    # The waits between attempts are boto3's business, and would take minutes.
    monkeypatch.setattr(standard.ExponentialBackoff, "delay_amount", lambda *given: 0)
    with Proxy(seaweedfs.ports[3], fails=True) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        built = project.build(s3, workers=2)
        assert (built.identity(), built.result.latest) == (expected.identity(), "moved")
        assert verify_release(latest_release(built.store, "mix"), 2).ok
        large = random.Random(0).randbytes(17 * 2**20)
        for attempt in range(6):
            built.store.put(f"large-{attempt}", large)
            assert built.store.read(f"large-{attempt}") == large
    assert set(proxy.failures) == {"refused", "reply lost", "reply cut"}


@pytest.mark.full
@pytest.mark.parametrize("budget", [None, 5000])
def test_an_unchanged_s3_source_downloads_nothing(project, seaweedfs, s3, monkeypatch, budget):
    open_store(s3).put("a.jsonl", jsonl(text_rows(2000)))
    open_store(s3).put("b.parquet", parquet(text_rows(2000), row_group_size=100))
    project.blend(s3, target_tokens=budget)
    first = project.build()
    with Proxy(seaweedfs.ports[3], fails=False) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        assert project.build().identity() == first.identity()
    assert ["list-type=2" in path for _, path in proxy.requests] == [True]


@pytest.mark.full
@pytest.mark.parametrize("room", [0.1, 0.5, 0.9])
def test_a_full_disk_is_a_clear_error_and_a_rerun_succeeds(project, expected, room):
    disk = project.folder / "disk"
    disk.mkdir()
    needed = sum(
        stat.size for name in ("raw", "parts", "shards") for stat in expected.store.walk(name)
    )
    mount = ["mount", "-t", "tmpfs", "-o", f"size={int(room * needed)}", "tmpfs", disk]
    require(subprocess.run(mount, check=False).returncode == 0, "the right to mount a tmpfs")
    try:
        with pytest.raises(StoreError, match="No space left on device\n\nhint: make room"):
            project.build(disk, workers=2)
        assert not (disk / "blends/mix/latest.json").exists()
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        assert project.build(disk, workers=2).identity() == expected.identity()
    finally:
        subprocess.run(["umount", disk], check=True)
