"""What the live Hub does beyond serving files: limits, gates, signatures and going offline."""

import ast
import json
import shutil
import threading
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

import cuvee
from cuvee.core.errors import BlendError, SourceError, TransientError
from cuvee.store import open_store
from cuvee.store.sealed import cache_value, cached_value
from tests.support import hub as stand_in
from tests.support.curating import LANGUAGE_MODEL
from tests.support.data import jsonl, parquet, text_rows
from tests.support.hub import Fault
from tests.support.media import CAPTIONS, ENERGON, captions, picture

TOKEN = "hf_" + "Secret" * 6
ROWS = text_rows(2000)
TEXTS = [row["text"] for row in ROWS]
# As long as each other, so that only their hashes tell them apart.
TWINS = {"a.jsonl": jsonl(ROWS), "b.jsonl": jsonl(ROWS).replace(b"river", b"rover")}


@pytest.fixture
def go_offline(hub, monkeypatch):
    def switch():
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        hub.seen.clear()

    return switch


def cache_file(dataset, name, commit):
    return Path(hf_hub_download(dataset, name, repo_type="dataset", revision=commit))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "in-git.jsonl"])
def test_a_sample_resolves_its_file_only_a_few_times(hub, project, monkeypatch, name):
    if name == "in-git.jsonl":
        monkeypatch.setattr(stand_in, "LFS_FROM", 2**30)
    rows = text_rows(30_000)
    data = parquet(rows, row_group_size=100) if name == "a.parquet" else jsonl(rows)
    hub.commit("acme/web", {name: data})
    project.blend({"hf_dataset": "acme/web", "max_samples": 9000})
    assert project.build(workers=2).rows["read"] == 9000
    assert len(hub.resolves()) <= 12
    if name != "in-git.jsonl":
        assert len([request for request in hub.seen if "/cdn/" in request.path]) > 50
        assert {request.range for request in hub.resolves()} == {None}


def test_an_expired_address_is_renewed_once(hub, project, monkeypatch):
    hub.commit("acme/web", {"a.jsonl": jsonl(text_rows(10_000))})
    project.blend({"hf_dataset": "acme/web", "files": "a.jsonl", "max_samples": 1000})
    expected = project.build("first").identity()
    hub.signature = "a-later-signature"
    hub.seen.clear()
    assert project.build("second").identity() == expected
    # One shows the gate, and one replaces the address.
    assert len(hub.resolves()) == 2


def test_storage_that_refuses_every_address_is_not_asked_for_ever(hub, project):
    hub.commit("acme/web", {"a.jsonl": jsonl(ROWS)})
    project.blend({"hf_dataset": "acme/web", "files": "a.jsonl"})
    hub.faults.append(Fault("GET /cdn/", 403, times=99))
    with pytest.raises(TransientError, match="its storage answers HTTP 403"):
        project.build()
    assert len(hub.resolves()) <= 12


@pytest.fixture
def large_file(hub, project):
    """Of 20 MB, nearly all in a column that is not read."""
    data = jsonl({"text": text, "unused": "x" * 10_000} for text in TEXTS)
    hub.commit("acme/web", {"a.jsonl": data})
    project.blend({"hf_dataset": "acme/web", "files": "a.jsonl"})
    return data


def test_a_large_file_comes_as_parallel_ranges(hub, project, large_file, monkeypatch):
    hub.largest_reply, both_open = len(large_file) // 2, threading.Barrier(2, timeout=30)
    serve = stand_in.Handler.cdn

    def later_ranges_wait_for_each_other(handler, file):
        if not handler.seen.range.startswith("bytes=0-"):
            both_open.wait()
        serve(handler, file)

    monkeypatch.setattr(stand_in.Handler, "cdn", later_ranges_wait_for_each_other)
    assert project.build().texts() == TEXTS
    assert (hub.data_bytes(), len(hub.resolves())) == (len(large_file), 2)


def test_a_server_that_ignores_ranges_sends_a_large_file_only_twice(hub, project, large_file):
    hub.faults.append(Fault("GET /cdn/", "ignore_range", 99))
    assert project.build().texts() == TEXTS
    assert len([request for request in hub.seen if "/cdn/" in request.path]) == 2


def test_a_listing_without_hashes_is_not_kept(hub, project, monkeypatch):
    hub.commit("acme/gated", TWINS, gated_for=TOKEN)
    project.blend(*({"hf_dataset": "acme/gated", "files": n, "max_samples": 50} for n in TWINS))
    with pytest.raises(SourceError, match="is gated"):
        project.build()
    assert not any(b"****" in path.read_bytes() for path in project.store.glob("raw/*/*.json"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    built = project.build()
    assert "rover" not in "".join(built.texts(0))
    assert "river" not in "".join(built.texts(1))


def test_a_store_that_holds_such_a_listing_recovers(hub, project):
    hub.commit("acme/web", TWINS)
    project.blend({"hf_dataset": "acme/web", "files": "*.jsonl", "max_samples": 500})
    expected = project.build("clean").identity()
    shutil.copytree(project.folder / "clean/raw/lookups", project.store / "raw/lookups")
    (path,) = (p for p in project.store.glob("raw/lookups/*") if b"sha256:" in p.read_bytes())
    store, key = open_store(str(project.store)), f"raw/lookups/{path.name}"
    listing = cached_value(store, key, dict)
    for file in listing["files"]:
        file["identity"] = "sha256:" + "*" * 64
    cache_value(store, key, listing)
    assert b"****" in path.read_bytes()
    assert project.build().identity() == expected
    assert b"****" not in path.read_bytes()


def test_hashes_that_are_hidden_in_spite_of_access_are_refused(hub, project, monkeypatch):
    entries = stand_in.entries
    monkeypatch.setattr(stand_in, "entries", lambda tree, _: entries(tree, False))
    monkeypatch.setattr(stand_in, "LFS_FROM", 100)
    table = jsonl([{"file_name": "0.png", "text": "zero"}])
    hub.commit("acme/photos", {"metadata.jsonl": table, "0.png": picture(0)})
    project.blend({"hf_dataset": "acme/photos", "files": "metadata.jsonl", **CAPTIONS}, **ENERGON)
    with pytest.raises(SourceError, match=r"lists no hash for 0\.png"):
        project.build()


def test_verify_warns_of_a_release_that_was_built_without_hashes(hub, project, monkeypatch):
    entries = stand_in.entries
    monkeypatch.setattr(stand_in, "entries", lambda tree, _: entries(tree, False))
    monkeypatch.setattr("cuvee.sources.locations.hub.listing.lacks_hash", lambda file: False)
    hub.commit("acme/web", {"a.jsonl": jsonl(text_rows(10_000))})
    project.blend({"hf_dataset": "acme/web", "files": "a.jsonl", "max_samples": 50})
    project.build()
    assert "was listed without its hashes" in project.cuvee("verify", "mix").stderr


@pytest.mark.full
def test_offline_a_locked_build_runs_from_the_store(hub, project):
    table = jsonl([{"file_name": "0.png", "text": "zero"}])
    files = {"data/train.jsonl": jsonl(ROWS), "exam/q.jsonl": jsonl([{"q": TEXTS[0]}])}
    hub.commit("acme/web", files | {"lid.ftz": Path(LANGUAGE_MODEL).read_bytes()})
    hub.commit("acme/photos", {"metadata.jsonl": table, "0.png": picture(0)})
    steps = [
        {"decontaminate": {"hf_dataset": "acme/web", "files": "exam", "field": "q"}},
        {"language": {"keep": "en", "model": "hf://datasets/acme/web/lid.ftz"}},
    ]
    project.blend(
        {"hf_dataset": "acme/web", "files": "data", "curation": steps},
        {"hf_dataset": "acme/photos", "files": "metadata.jsonl", **CAPTIONS},
        **ENERGON,
    )
    project.cuvee("lock", project.path)
    online = project.build(locked=True)
    assert captions(online, 1) == ["zero"]
    for folder in ("blends", "parts", "shards"):
        shutil.rmtree(project.store / folder)
    hub.seen.clear()
    command = ("build", project.path, "--locked", "--json")
    result = json.loads(project.cuvee(*command, HF_HUB_OFFLINE="1").stdout)
    assert (result["release"], hub.seen) == (online.result.release, [])
    assert set(json.loads(online.file("run.json"))["licenses"].values()) == {"odc-by"}


@pytest.mark.parametrize("source", [{}, {"files": "data/*", "max_samples": 100}])
@pytest.mark.full
def test_offline_a_locked_build_runs_from_the_hugging_face_cache(hub, project, go_offline, source):
    files = {"data/train-0.jsonl": jsonl(text_rows(5000)), "data/train-1.jsonl": jsonl(ROWS[:3])}
    commit = hub.commit("acme/web", files)
    project.blend({"hf_dataset": "acme/web", **source})
    project.cuvee("lock", project.path)
    expected = project.build().identity()
    cache_file("acme/web", "data/train-0.jsonl", commit)
    small = cache_file("acme/web", "data/train-1.jsonl", commit)
    go_offline()
    assert project.build("empty", locked=True).identity() == expected
    assert hub.seen == []
    small.unlink()
    with pytest.raises(SourceError, match=r"not all of dataset acme/web .* is cached"):
        project.build("another", locked=True)


def test_offline_without_a_lock_says_what_is_needed(hub, project, go_offline):
    hub.commit("acme/web", {"a.jsonl": jsonl(ROWS)})
    project.blend({"hf_dataset": "acme/web"})
    go_offline()
    with pytest.raises(SourceError, match=r"HF_HUB_OFFLINE is set\n\nhint: .*lock the blend"):
        project.build()


@pytest.mark.parametrize("source", [{}, {"max_samples": 100}])
def test_the_hugging_face_cache_is_used_if_its_hash_is_right(hub, project, caplog, source):
    commit = hub.commit("acme/web", {"a.jsonl": jsonl(text_rows(5000))})
    project.blend({"hf_dataset": "acme/web", "files": "a.jsonl", **source})
    expected, cached = project.build().identity(), cache_file("acme/web", "a.jsonl", commit)
    # A later commit has the same file.
    hub.commit("acme/web", {"README.md": "A card."})
    hub.seen.clear()
    assert (project.build("second").identity(), hub.data_bytes()) == (expected, 0)
    cached.write_bytes(cached.read_bytes().replace(b"river", b"rover"))
    assert project.build("third").identity() == expected
    assert "does not have the hash that the Hub lists" in caplog.text


@pytest.mark.parametrize("source", [{}, {"files": "a.jsonl"}])
@pytest.mark.parametrize("request_", ["/resolve/", "GET /cdn/"])
def test_a_download_limit_is_named(hub, project, source, request_):
    hub.commit("acme/web", {"a.jsonl": jsonl(ROWS), "README.md": "A card."})
    project.blend({"hf_dataset": "acme/web", **source})
    hub.faults.append(Fault(request_, 402, times=99))
    with pytest.raises(SourceError, match=r"HTTP 402\n\nhint: a download limit is used up"):
        project.build()


def test_a_loading_script_has_a_hint_that_works(hub, project):
    converted = hub.commit("acme/web", {"default/train/0000.parquet": parquet(ROWS)})
    hub.commit("acme/web", {"web.py": "raise SystemExit", "default/train/0000.parquet": None})
    hub.repos["acme/web"].refs["refs/convert/parquet"] = converted
    project.blend({"hf_dataset": "acme/web"})
    with pytest.raises(
        SourceError, match=r"script.*\n\nhint: set `revision: refs/convert/parquet`"
    ):
        project.build()
    project.blend({"hf_dataset": "acme/web", "revision": "refs/convert/parquet"})
    assert project.build().texts() == TEXTS


@pytest.mark.parametrize(
    ("path", "keys"),
    [
        ("hf://datasets/acme/web", "`hf_dataset: acme/web`$"),
        ("hf://acme/web/data/*.parquet", r"`hf_dataset: acme/web`, `files: data/\*.parquet`$"),
        ("hf://datasets/acme/web@v2/a.jsonl", "acme/web`, `revision: v2`, `files: a.jsonl`$"),
        ("https://huggingface.co/datasets/acme/web/blob/v2/a.csv", "v2`, `files: a.csv`$"),
    ],
)
def test_a_hub_address_as_a_path_gives_the_keys_to_write(project, path, keys):
    project.blend(path)
    with pytest.raises(BlendError, match=f"hint: instead of `path`, write .*{keys}"):
        project.build()


def test_no_private_module_of_a_library_is_imported():
    private = []
    for path in Path(cuvee.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
                private += [n for n in names if "._" in n and not n.startswith("cuvee.")]
    assert private == []
