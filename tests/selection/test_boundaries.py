"""Shard boundaries that follow content."""

import numpy as np
import pytest

from cuvee.selection.boundaries import BoundaryFinder, Candidates
from cuvee.selection.shard_plans import ShardPlan
from cuvee.sources import cuts
from cuvee.spec.requests import Request
from cuvee.stages.resolve import temporary_run
from cuvee.stages.select import select
from tests.support.data import text_rows

SIZE = 20_000
ROW_SIZE = 200


def made_up_file(random, shards):
    """A name, and the hashes and sizes of rows that would fill this many shards."""
    count = round(shards * SIZE / ROW_SIZE)
    hashes = random.integers(2**64, size=count, dtype=np.uint64)
    return f"{hashes[0]}.jsonl", hashes, random.integers(1, 2 * ROW_SIZE, count)


def made_up_source(random, files):
    """About twenty shards, in this many files."""
    return [made_up_file(random, 16 / files) for _ in range(files)]


def shard_ends(files, rows_at_once=10**9):
    finder = BoundaryFinder(SIZE)
    for name, hashes, sizes in files:
        candidates = Candidates()
        for start in range(0, len(hashes), rows_at_once):
            rows = slice(start, start + rows_at_once)
            candidates.add(hashes[rows], sizes[rows], sizes[rows], SIZE)
        finder.add(name, candidates)
    return finder.shard_ends()


def shards_of(files):
    """Each shard's hashes, once its size is checked."""
    ends = shard_ends(files)
    sizes = np.diff([0, *(end.size for end in ends)])
    assert sizes.min() >= SIZE / 4
    assert sizes.max() <= SIZE * 5 / 4
    hashes = np.concatenate([hashes for _, hashes, _ in files])
    return {shard.tobytes() for shard in np.split(hashes, [end.rows for end in ends[:-1]])}


@pytest.mark.parametrize("files", [1, 16, pytest.param(100, marks=pytest.mark.full)])
def test_a_file_at_either_end_rewrites_at_most_three_shards(files):
    for seed in range(20):
        random = np.random.default_rng(seed)
        source = made_up_source(random, files)
        before = shards_of(source)
        assert len(before) >= 16
        for shards in (0.05, 0.5):
            added = made_up_file(random, shards)
            for after in (shards_of([added, *source]), shards_of([*source, added])):
                assert len(before - after) <= 2
                assert len(after - before) <= 3


@pytest.mark.parametrize("files", [1, 100])
def test_a_removed_document_moves_only_the_boundaries_beside_it(files):
    for seed in range(20):
        random = np.random.default_rng(seed)
        source = made_up_source(random, files)
        before = shards_of(source)
        index = random.integers(files)
        name, hashes, sizes = source[index]
        row = random.integers(len(hashes))
        source[index] = name, np.delete(hashes, row), np.delete(sizes, row)
        assert len(shards_of(source) - before) <= 3


def test_how_rows_are_grouped_changes_nothing():
    source = made_up_source(np.random.default_rng(0), files=3)
    assert shard_ends(source, rows_at_once=7) == shard_ends(source)


@pytest.mark.parametrize("same_hash", [0, 2**64 - 1])
def test_rows_that_are_all_alike_are_cut_within_the_bounds(same_hash):
    assert shards_of([("a", np.full(9000, same_hash, np.uint64), np.full(9000, 20))])


def test_a_row_larger_than_a_shard_leaves_no_sliver_beside_it():
    sizes = np.array([10, 3 * SIZE, 10, 2 * SIZE, 10])
    ends = shard_ends([("a", np.arange(5, dtype=np.uint64), sizes)])
    assert len(ends) == 2
    assert ends[0].rows in (2, 3)


def test_the_boundaries_are_the_same_in_every_version():
    hashes = np.arange(1, 401, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    files = [(f"{n}.jsonl", part, np.full(200, 200)) for n, part in enumerate(np.split(hashes, 2))]
    assert [end.rows for end in shard_ends(files)] == [53, 94, 200, 254, 366, 400]


def shard_plans(project):
    with temporary_run(Request(blend=str(project.path), store=str(project.store))) as run:
        (batch,) = select(run.task_ref)
        return run.load(f"shards-{batch.batch}", list[ShardPlan])


def shard_names(built):
    return {shard["prefix"] for shard in built.sources[0]["shards"]}


@pytest.mark.parametrize("files", [1, pytest.param(25, marks=pytest.mark.full)])
def test_a_release_keeps_its_shards_when_a_file_is_added_at_the_front(project, monkeypatch, files):
    monkeypatch.setattr(cuts, "PART_SIZE", 30_000)
    rows = text_rows(500)
    for number, chosen in enumerate(np.array_split(rows, files)):
        project.write(f"web/{number:02}.jsonl", list(chosen))
    project.blend("web", outputs={"megatron": {"shard_size": 2500}})
    before = shard_names(project.build())
    assert len(before) >= 20
    added = text_rows(10, seed=1)
    project.write("web/0.jsonl", added)
    built = project.build()
    assert len(shard_names(built) - before) <= 3
    assert built.texts() == [row["text"] for row in added + rows]
    tokens = [sum(one.tokens for one in plan.slices) for plan in shard_plans(project)]
    assert tokens == [shard["tokens"] for shard in built.sources[0]["shards"]]


@pytest.mark.full
def test_a_new_duplicate_renames_only_its_own_shard_of_a_part(project):
    rows = text_rows(500)
    project.write("web/b.jsonl", rows)
    project.blend("web", dedup="exact", outputs={"megatron": {"shard_size": 2500}})
    before = {plan.key for plan in shard_plans(project)}
    project.write("web/a.jsonl", [rows[250]])
    built = project.build()
    assert built.rows["dropped"] == {"dedup.exact": 1}
    assert len(before) >= 20
    assert len(before - {plan.key for plan in shard_plans(project)}) <= 4
