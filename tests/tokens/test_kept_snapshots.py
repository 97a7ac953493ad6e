"""A machine takes a tokenizer's snapshot once, and builds the same without its cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from cuvee.config.blend_file import load_blend
from cuvee.core.errors import TokenizerError
from cuvee.parts import encoding
from cuvee.store import keys, open_store
from cuvee.tokens import kept_snapshots, pinning
from cuvee.tokens.kept_snapshots import keep_snapshot, kept_snapshot
from cuvee.tokens.snapshot import load_snapshot
from tests.support.data import text_rows


class Machine:
    """An empty cache, and a stand-in for transformers that counts how often it is asked."""

    def __init__(self, project, monkeypatch):
        self.project = project
        self.cache = project.folder / "cache"
        self.tokenizer = Path(shutil.copytree(project.tokenizer, project.folder / "tokenizer"))
        self.captures = 0
        self._stores = count()
        monkeypatch.setenv("CUVEE_CACHE", str(self.cache))
        monkeypatch.setattr(pinning, "_capture", self._capture)

    def _capture(self, location, commit, template):
        self.captures += 1
        return Path(location, "tokenizer_config.json").read_bytes() + (template or "").encode()

    def snapshot(self, **settings):
        """What a new store is given."""
        store = open_store(str(self.project.folder / f"store-{next(self._stores)}"))
        path = self.project.blend("data.jsonl", tokenizer=str(self.tokenizer), **settings)
        return store.read(
            keys.tokenizer(pinning.pin_tokenizer(store, load_blend(str(path))).sha256)
        )

    def files(self):
        return sorted(self.cache.glob("tokenizer-snapshots/*"))


@pytest.fixture
def machine(project, monkeypatch):
    return Machine(project, monkeypatch)


def test_a_second_store_takes_no_snapshot(machine):
    assert machine.snapshot() == machine.snapshot()
    assert machine.captures == 1


def test_other_files_or_another_template_get_their_own(machine):
    first = machine.snapshot()
    machine.project.write("own.jinja", "{{ messages }}")
    assert machine.snapshot(chat_template="own.jinja") == first + b"{{ messages }}"
    (machine.tokenizer / "tokenizer_config.json").write_text("{}")
    assert machine.snapshot() == b"{}"


@pytest.mark.parametrize("library", ["transformers", "tokenizers", "sentencepiece"])
def test_another_version_of_a_library_takes_its_own(machine, monkeypatch, library):
    monkeypatch.setattr(kept_snapshots, "_installation", kept_snapshots._installation.__wrapped__)
    machine.snapshot()
    real = kept_snapshots.version
    monkeypatch.setattr(kept_snapshots, "version", lambda n: "99" if n == library else real(n))
    machine.snapshot()
    assert machine.captures == 2


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"]
)
def test_a_damaged_snapshot_is_replaced(machine, damage):
    first = machine.snapshot()
    (path,) = machine.files()
    path.write_bytes(damage(path.read_bytes()))
    assert [machine.snapshot(), machine.snapshot()] == [first, first]
    assert machine.captures == 2


def test_a_snapshot_under_another_name_is_not_used(machine):
    keep_snapshot("one", b"1")
    keep_snapshot("two", b"2")
    first, second = machine.files()
    shutil.copy(first, second)
    assert [kept_snapshot("one"), kept_snapshot("two")] in ([b"1", None], [None, b"2"])


def test_a_cache_that_cannot_be_written_is_done_without(machine):
    machine.cache.write_text("not a folder")
    assert machine.snapshot() == machine.snapshot()
    assert machine.captures == 2


def test_a_user_without_a_home_does_without(machine, monkeypatch):
    for name in ("CUVEE_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(machine.project.folder)
    assert machine.snapshot() == machine.snapshot()
    assert machine.captures == 2


def test_a_tokenizer_that_changes_meanwhile_is_not_kept(machine, monkeypatch):
    def capture(*_):
        (machine.tokenizer / "tokenizer_config.json").write_text("{}")
        return b"{}"

    monkeypatch.setattr(pinning, "_capture", capture)
    with pytest.raises(TokenizerError, match="changed while it was being read"):
        machine.snapshot()
    assert not machine.files()


def test_a_snapshot_from_the_hubs_offline_cache_is_not_kept(machine, monkeypatch):
    monkeypatch.setattr(pinning, "_hub_commit", lambda *_: "0" * 40)
    machine.tokenizer = "team/model"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(pinning, "_capture", lambda *_: b"without its template")
    machine.snapshot()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(pinning, "_capture", lambda *_: b"whole")
    assert machine.snapshot() == b"whole"


def test_racing_writers_leave_a_whole_snapshot(machine):
    data = bytes(range(256)) * 1024

    def write_and_read(_):
        keep_snapshot("one", data)
        return kept_snapshot("one") == data

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write_and_read, range(20)))
    assert len(machine.files()) == 1


def test_only_the_snapshots_unused_for_longest_are_evicted(machine, monkeypatch):
    monkeypatch.setattr(kept_snapshots, "_MOST_BYTES", 2500)
    keep_snapshot("used", bytes(1000))
    keep_snapshot("unused", bytes(1000))
    foreign = machine.project.write("cache/tokenizer-snapshots/notes.txt", bytes(5000))
    for path in machine.files():
        os.utime(path, (0, 0))
    assert kept_snapshot("used")
    keep_snapshot("new", bytes(1000))
    assert [name for name in ("used", "unused", "new") if kept_snapshot(name)] == ["used", "new"]
    assert foreign.exists()


def test_a_store_remembers_a_snapshots_summary_and_mends_it(project, monkeypatch):
    built = project.build_file(text_rows(5))
    store, sha256 = built.store, built.manifest["tokenizer"]["sha256"]
    expected = encoding.digests_of(load_snapshot(store, sha256))
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "load_snapshot", lambda *_: pytest.fail("it was read again"))
        summary = encoding.summary_of(store, sha256)
    assert summary.digests == expected
    assert summary.vocab_size == built.manifest["tokenizer"]["vocab_size"]

    (key,) = (one.key for one in store.walk(keys.LOOKUPS) if b"vocab_size" in store.read(one.key))
    store.put(key, store.read(key).replace(b'"vocab_size":', b'"vocab_size":1'))
    assert encoding.summary_of(store, sha256) == summary
