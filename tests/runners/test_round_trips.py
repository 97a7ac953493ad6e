"""Calls to the store overlap, wherever they grow with the sources or the releases."""

import threading
from collections import Counter
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from cuvee.core import threads
from cuvee.core.errors import SourceError
from cuvee.core.threads import read_ahead, side_by_side
from cuvee.core.work import Work, count_work, counting_work
from cuvee.parts import build
from cuvee.parts.ledger import PublishedLedger
from cuvee.releases.finding import find_row, find_text
from cuvee.releases.gc import collect
from cuvee.releases.history import releases_of
from cuvee.releases.verify import verify_release
from cuvee.stages import pins
from cuvee.store import open_store
from cuvee.store import s3 as s3_store
from cuvee.store.local import LocalStore
from tests.support.data import jsonl, text_rows
from tests.support.project import Project

REQUESTS = ("read", "read_versioned", "writer", "swap", "stat", "walk", "children", "delete")


class RoundTrips:
    """Counts the longest chain of store calls that wait for each other, without threads or time.

    It stands in for the thread pools. A task runs at once, on a copy of the count, and taking its
    result brings the count up to where that task ended.
    """

    def __init__(self, patch):
        self.serial, self.reads, self._in_request = 0, Counter(), False
        patch.setattr(threads, "ThreadPoolExecutor", lambda _: self)
        clock = SimpleNamespace(perf_counter=lambda: self.serial, thread_time=lambda: 0)
        patch.setattr(threads, "time", clock)
        for name in REQUESTS:
            patch.setattr(LocalStore, name, self._counted(name, getattr(LocalStore, name)))

    def _counted(self, name, method):
        def call(store, key, *arguments):
            if self._in_request:
                return method(store, key, *arguments)
            self.serial += 1
            self.reads[key] += name == "read"
            self._in_request = True
            try:
                result = method(store, key, *arguments)
                return iter(list(result)) if name == "walk" else result
            finally:
                self._in_request = False

        return call

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        pass

    def submit(self, function, *arguments):
        started, future = self.serial, Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        ended, self.serial = self.serial, started

        def result():
            self.serial = max(self.serial, ended)
            return future.result()

        return SimpleNamespace(result=result)


def counted(work):
    with pytest.MonkeyPatch.context() as patch:
        trips = RoundTrips(patch)
        work()
    return trips


def write_sources(project, count):
    names = [f"s{number}.jsonl" for number in range(count)]
    for number, name in enumerate(names):
        project.write(name, text_rows(10, number))
    return names


@pytest.fixture(scope="module")
def histories(tmp_path_factory, tiny):
    """A project of 2 sources and 2 releases, and one of 10 and 4."""
    projects = []
    for sources, releases in ((2, 2), (10, 4)):
        project = Project(tmp_path_factory.mktemp("history"), tiny)
        names = write_sources(project, sources)
        for seed in range(releases):
            project.blend(*names, seed=seed)
            project.build()
        projects.append(project)
    return projects


def releases(project):
    return releases_of(open_store(str(project.store)), None)


COMMANDS = {
    "build": lambda project: project.build(),
    "text": lambda project: find_text(releases(project), text_rows(10, 1)[3]["text"]),
    "row": lambda project: find_row(releases(project), "s1.jsonl", "line", 3),
    "verify": lambda project: verify_release(releases(project)[0], threads=1),
    "gc": lambda project: collect(open_store(str(project.store)), delete=True),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_more_sources_and_releases_add_hardly_a_round_trip(histories, command):
    few, many = histories
    before = counted(lambda: COMMANDS[command](few)).serial
    after = counted(lambda: COMMANDS[command](many)).serial
    # One call for each further source would add 8.
    assert after - before <= 3


@pytest.mark.parametrize("command", ["row", "gc"])
def test_what_releases_share_is_read_once(histories, command):
    reads = counted(lambda: COMMANDS[command](histories[1])).reads
    whole = [count for key, count in reads.items() if key.startswith(("listings/", "blends/"))]
    assert max(whole) == 1


@pytest.mark.full
def test_nor_do_sources_under_a_budget(tmp_path, tiny):
    serial = []
    for count in (2, 10):
        project = Project(tmp_path / str(count), tiny)
        project.blend(*write_sources(project, count), target_tokens=200 * count)
        project.build()
        serial.append(counted(project.build).serial)
    assert serial[1] - serial[0] <= 3


@pytest.mark.full
def test_sources_of_one_dataset_are_listed_at_once_and_at_one_commit(project, hub, monkeypatch):
    names = [f"s{number}.jsonl" for number in range(4)]
    hub.commit("acme/web", {name: jsonl(text_rows(5, n)) for n, name in enumerate(names)})
    project.blend(*({"name": name, "hf_dataset": "acme/web", "files": [name]} for name in names))
    list_place, pin_dataset, asked = pins.list_place, pins.pin_dataset, []
    together = threading.Barrier(len(names), timeout=60)

    def list_together(*arguments):
        together.wait()
        return list_place(*arguments)

    def watched(repo, revision):
        asked.append(repo)
        return pin_dataset(repo, revision)

    monkeypatch.setattr(pins, "list_place", list_together)
    monkeypatch.setattr(pins, "pin_dataset", watched)
    assert [source["name"] for source in project.build().sources] == names
    assert asked == ["acme/web"]


def test_a_search_reads_ledgers_at_the_same_moment(histories, monkeypatch):
    """With real threads, because a count of round trips cannot see a lock."""
    read, together = PublishedLedger.read, threading.Barrier(2, timeout=60)

    def read_together(ledger, group, columns=None):
        if columns is None:
            together.wait()
        return read(ledger, group, columns)

    monkeypatch.setattr(PublishedLedger, "read", read_together)
    assert COMMANDS["text"](histories[0]).matches


def test_a_shared_ledger_is_traced_as_each_release_has_it(project):
    project.write("web/b.jsonl", text_rows(10))
    project.blend({"name": "first", "path": "web"}, {"name": "second", "path": "web/b.jsonl"})
    built = project.build()
    assert built.sources[0]["ledgers"] == built.sources[1]["ledgers"]
    first, second = find_row(releases(project), "b.jsonl", "line", 3).matches
    assert (first.source, first.location) == ("first", built.sources[0]["location"])
    assert (second.source, second.location) == ("second", built.sources[1]["location"])
    assert first.document == second.document == 2


def test_parts_are_built_by_the_calling_thread_alone(project, monkeypatch):
    from_file, builders = build._from_file, set()

    def watched(*arguments):
        builders.add(threading.current_thread())
        return from_file(*arguments)

    monkeypatch.setattr(build, "_from_file", watched)
    project.blend(*write_sources(project, 3), target_tokens=600)
    assert project.build().result.parts.built >= 3
    assert builders == {threading.current_thread()}


def test_the_first_bad_source_is_the_one_reported(project):
    names = write_sources(project, 4)
    project.write(names[1], [{"text": ""}] * 500)
    project.write(names[3], [{"text": ""}])
    project.blend(*names)
    before = set(threading.enumerate())
    with pytest.raises(SourceError, match="source `s1` has no usable row"):
        project.build()
    assert set(threading.enumerate()) <= before


def test_errors_come_in_the_items_order_whichever_fails_first():
    second_failed = threading.Event()

    def fail(item):
        if item == 0:
            second_failed.wait(60)
        second_failed.set()
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"):
        list(side_by_side(fail, [0, 1]))


def test_items_never_hold_more_than_the_slots_and_a_large_one_runs_in_the_caller():
    sizes, held, runners = [1, 3, 2, 2, 9, 1, 1, 4, 3], set(), {}

    def call(index):
        held.add(index)
        runners[index] = threading.current_thread()
        return index, [sizes[one] for one in held.copy()]

    for index, beside in side_by_side(call, range(len(sizes)), sizes.__getitem__, slots=4):
        assert len(beside) == 1 or sum(beside) <= 4
        held.remove(index)
    assert [index for index in runners if runners[index] is threading.current_thread()] == [4, 7]


def test_an_item_reads_ahead_only_its_share():
    def taken_before_the_first_result(_):
        items = iter(range(100))
        next(read_ahead(str, items, threads=64))
        return next(items)

    assert set(side_by_side(taken_before_the_first_result, range(32))) == {4}
    assert taken_before_the_first_result(None) == 64


def test_work_on_helper_threads_is_counted():
    def score(_):
        list(read_ahead(lambda _: count_work(Work(scored_rows=1)), range(5)))

    with counting_work() as work:
        list(side_by_side(score, range(6)))
    assert work.scored_rows == 30


@pytest.mark.full
@pytest.mark.parametrize("page_size", [5, 1000])
def test_a_long_listing_of_s3_is_divided_by_first_digit(s3, monkeypatch, page_size):
    store, pages, listings = open_store(s3), s3_store.pages, []
    keys = [f"parts/{number * 7:02x}/file" for number in range(36)]
    for key in keys:
        store.put(key, b"x")

    def counted_pages(bucket, prefix, **options):
        listings.append(prefix)
        return pages(bucket, prefix, **options)

    monkeypatch.setattr(s3_store, "_PAGE_SIZE", page_size)
    monkeypatch.setattr(s3_store, "pages", counted_pages)
    assert sorted(stat.key for stat in store.walk_hashed("parts")) == keys
    assert len(listings) == (17 if page_size == 5 else 1)
