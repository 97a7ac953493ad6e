"""A lock keeps the layout of its format until all of it is upgraded."""

import pytest

import cuvee
from cuvee.compat.megatron_preprocess_data import megatron_preprocess_data
from cuvee.parts import metadata
from tests.support.data import parquet, text_rows

SMALL_SHARDS = {"megatron": {"shard_size": 4000}}


def lock(project, **options):
    return cuvee.lock(project.path, store=project.store, **options)


def lock_in_first_format(project):
    assert lock(project).lock.format == 2
    path = project.path.with_suffix(".lock")
    path.write_text(path.read_text().replace("format: 2", "format: 1"))


def test_only_upgrading_everything_changes_the_format(project):
    project.write("web.jsonl", text_rows(200))
    project.blend("web.jsonl", outputs=SMALL_SHARDS)
    unlocked = project.build()
    lock_in_first_format(project)
    first = project.build()
    assert first.result.release != unlocked.result.release
    assert first.documents() == unlocked.documents()
    assert all(2 * shard["tokens"] >= 4000 for shard in first.sources[0]["shards"][:-1])

    for options in ({}, {"check": True}, {"upgrade": ["web"]}, {"upgrade": ["tokenizer"]}):
        locked = lock(project, **options)
        assert (locked.lock.format, locked.changes) == (1, [])
    assert project.build(refresh=True).identity() == first.identity()

    (change,) = lock(project, upgrade=True).changes
    assert change.startswith("upgraded the lock from format 1 to 2")
    assert project.build(locked=True).identity() == unlocked.identity()

    for built in (first, unlocked):
        project.write("config.lock", built.file("blend.lock"))
        project.path = project.write("config.yaml", built.file("config.yaml"))
        assert project.build(built.result.release, locked=True).identity() == built.identity()


@pytest.mark.full
@pytest.mark.parametrize(
    ("files", "cap", "is_same"), [(1, None, True), (100, 6, True), (101, 6, False)]
)
def test_the_formats_agree_on_one_shard_of_few_files(project, files, cap, is_same):
    for number in range(files):
        project.write(f"web/{number}.jsonl", text_rows(3, seed=number))
    project.blend({"path": "web", "max_samples": cap})
    lock_in_first_format(project)
    first = project.build()
    lock(project, upgrade=True)
    (forecast,) = project.plan()
    assert ("the lock's format changed" in " ".join(forecast.why_not_cached)) != is_same
    assert (project.build().identity() == first.identity()) == is_same


def test_a_source_that_overflows_one_shard_by_a_little_stays_whole(project):
    rows = [*text_rows(20), {"text": "harbour " * 3000}, *text_rows(10, seed=1)]
    built = project.build_file(rows, blend={"outputs": SMALL_SHARDS})
    assert len(built.sources[0]["shards"]) == 1


@pytest.mark.full
def test_the_formats_share_a_cache_without_mistaking_each_others_parts(project):
    """Each file has as many blocks by size as it has row groups, which hold other rows."""
    for number in range(101):
        rows = text_rows(135, seed=number)
        project.write(f"web/{number}.parquet", parquet(rows, row_group_size=32, compression=None))
    project.blend({"path": "web", "max_samples": 2000, "files_at_once": 101})
    lock_in_first_format(project)
    project.build()
    lock(project, upgrade=True)
    assert project.build().identity() == project.build("cold").identity()


def test_a_drop_in_has_the_first_format(project, monkeypatch):
    formats, is_capped = set(), metadata.is_capped

    def recording(run, source):
        formats.add(run.resolved.lock.format)
        return is_capped(run, source)

    monkeypatch.setattr(metadata, "is_capped", recording)
    megatron_preprocess_data(
        jsonl_paths=str(project.write("web.jsonl", text_rows(5))),
        tokenizer_name_or_path=project.tokenizer,
        output_dir=project.folder / "out",
    )
    assert formats == {1}
