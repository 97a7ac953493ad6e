import json
import multiprocessing
import os
import pickle
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
import yaml

import cuvee
from cuvee import api
from cuvee.parts import ledger as ledgers
from cuvee.releases import document_sequence
from cuvee.store import open_store
from cuvee.store.local import LocalStore
from tests.support.data import chat_rows, jsonl, table, text_rows
from tests.support.media import ENERGON, captioned_folder
from tests.support.project import Project, Published, reference

WEB = text_rows(200, words=10)
CHATS = chat_rows(30)


def write_mix(project):
    """Several shards and splits, with masks, and rows that are dropped."""
    project.write("web/a.jsonl", [*WEB[:120], {"text": ""}])
    project.write("web/b.jsonl", [*WEB[120:], WEB[0]])
    project.write("chat.jsonl", CHATS)
    return project.blend(
        {"name": "web", "path": "web"},
        {"name": "chat", "path": "chat.jsonl", "content_field": "messages"},
        holdout={"valid": 0.2},
        dedup="exact",
        outputs={"masks": {}, "megatron": {"shard_size": "1KB"}},
    )


@pytest.fixture(scope="module")
def mix(tmp_path_factory, tiny):
    project = Project(tmp_path_factory.mktemp("api"), tiny)
    write_mix(project)
    return project


@pytest.fixture(scope="module")
def release(mix):
    return cuvee.build(mix.path, store=mix.store, workers=1)


def python(code, folder, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return process


def test_importing_cuvee_imports_nothing_else(tmp_path):
    code = "import sys, cuvee; print(*dir(cuvee)); print(*sys.modules)"
    names, modules = python(code, tmp_path).stdout.splitlines()
    assert {"build", "plan", "preview", "lock", "open_release", "CuveeError"} <= set(names.split())
    assert [name for name in modules.split() if name.startswith("cuvee")] == ["cuvee"]
    assert sorted(cuvee.__all__) == sorted(api.__all__)
    assert not hasattr(cuvee, "bild")


def test_a_built_release_can_be_opened_again(mix, release):
    assert release.id == release.result.release
    assert release.data_blend == release.result.data_blend
    assert release.result.parts.built == 3
    assert release.result.stages["process"].jobs
    for name in ("mix", f"mix@{release.id}"):
        opened = cuvee.open_release(name, store=mix.store)
        assert opened.manifest == release.manifest
        assert opened.result is None


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_documents_are_those_of_the_shards(mix, release, split):
    for index, name in enumerate(("web", "chat")):
        documents = release.documents(name, split)
        expected = Published(release.result).documents(index, split)
        assert isinstance(documents, Sequence)
        assert len(documents) == len(expected)
        assert [document.ids for document in documents] == expected
        assert [documents[number] for number in range(len(documents))] == list(documents)


def test_a_document_knows_its_text_and_row(mix, release):
    assert len(release.manifest.sources[0].shards_of("train")) > 1
    for document in release.documents("web"):
        data = (mix.folder / "web" / document.file).read_bytes()
        row = data[document.offset :].partition(b"\n")[0]
        assert json.loads(row) == {"text": document.text}
        assert data.splitlines()[document.line - 1] == row


def test_a_loss_mask_lines_up_with_the_ids(mix, release):
    for document in release.documents("chat"):
        answer = CHATS[document.line - 1]["messages"][1]["content"]
        trained = np.array(document.ids)[document.loss_mask]
        assert reference(mix.tokenizer).decode(trained) == f"{answer}<|end|>"
        assert document.text.startswith("<|start|>user\n")


def test_indexes_and_slices_work_as_in_a_list(release):
    documents = release.documents("web")
    whole = list(documents)
    for index in (-1, -len(whole), np.int64(7)):
        assert documents[index] == whole[index]
    for part in (slice(90, 110), slice(-3, None), slice(None, None, -40), slice(9, 2)):
        assert list(documents[part]) == whole[part]
    assert documents[10:20][-1] == whole[19]
    assert pickle.loads(pickle.dumps(documents))[5].text == whole[5].text
    for index in (len(whole), -len(whole) - 1):
        with pytest.raises(IndexError, match=f"among {len(whole)} train documents of source `web`"):
            documents[index]
    with pytest.raises(TypeError):
        documents["0"]


def test_only_what_is_asked_for_is_read(release, monkeypatch):
    read, sizes = LocalStore.read, []

    def counted(store, key, *span):
        data = read(store, key, *span)
        if key.startswith("shards/"):
            sizes.append(len(data))
        return data

    monkeypatch.setattr(LocalStore, "read", counted)
    documents = release.documents("web")[3:]
    assert sizes == []
    document = documents[100]
    assert sizes == [2 * len(document.ids)]
    sizes.clear()
    list(documents)
    assert len(sizes) == len(release.manifest.sources[0].shards_of("train"))


def test_documents_span_row_groups_and_requests(project, monkeypatch):
    monkeypatch.setattr(ledgers, "_GROUP_ROWS", 8)
    monkeypatch.setattr(document_sequence, "_TOKENS_PER_READ", 40)
    built = project.build_file(WEB, blend={"holdout": {"valid": 0.05}})
    opened = cuvee.open_release("mix", store=project.store)
    for split in ("train", "valid"):
        documents = opened.documents("data", split)
        assert [document.ids for document in documents] == built.documents(0, split)
        assert [document.ids for document in documents[::-1]] == built.documents(0, split)[::-1]
        assert documents[0].loss_mask is None


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:10], "is cut short"), (lambda data: b"\7\1" + data[2:], "does not match")],
)
def test_a_damaged_shard_is_not_read_as_documents(mix, release, tmp_path, damage, message):
    store = shutil.copytree(mix.store, tmp_path / "store")
    shard = store / f"{release.manifest.sources[0].shards_of('train')[0].prefix}.bin"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(cuvee.CuveeError, match=message):
        cuvee.open_release("mix", store=store).documents("web")[0]


def test_the_ledger_has_every_row(release):
    ledger = release.ledger("web")
    counts = ledger.group_by("dropped").aggregate([("offset", "count")]).to_pydict()
    dropped = dict(zip(counts["dropped"], counts["offset_count"], strict=True))
    assert dropped == {None: 200, **release.manifest.sources[0].rows.dropped}
    assert ledger["match_file"].drop_null().to_pylist() == ["a.jsonl"]
    assert "match_file" not in release.ledger("chat").column_names


def test_a_media_source_has_a_ledger_but_no_documents(project):
    project.blend(captioned_folder(project, 3), tokenizer=None, **ENERGON)
    built = cuvee.build(project.path, store=project.store, workers=1)
    assert built.ledger("photos").num_rows == 3
    with pytest.raises(cuvee.CuveeError, match=r"source `photos` of mix@\w+ has no tokens"):
        built.documents("photos")


def test_a_dict_builds_what_its_file_would(mix, release, monkeypatch):
    monkeypatch.chdir(mix.folder)
    given = yaml.safe_load(mix.path.read_text()) | {"name": "mix"}
    given["tokenizer"] = Path(given["tokenizer"])
    given["holdout"] = {"valid": np.float64(0.2)}
    given["sources"] = tuple(given["sources"])
    assert cuvee.build(given, workers=1).reference == release.reference


def test_a_dict_can_be_locked_and_its_release_reproduced(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("data.jsonl", WEB)
    blend = {"tokenizer": project.tokenizer, "sources": [{"path": "data.jsonl"}]}
    with pytest.raises(cuvee.CuveeError, match=r"run `cuvee\.lock\(blend\)`"):
        cuvee.build(blend, locked=True)
    assert cuvee.lock(blend).path == str(project.folder / "unnamed.lock")
    built = cuvee.build(blend, locked=True, workers=1)
    assert "name" not in blend

    for name in ("config.yaml", "blend.lock"):
        shutil.copy(Path(built.data_blend).with_name(name), name)
    assert cuvee.build("config.yaml", locked=True, workers=1).reference == built.reference

    project.write("data.jsonl", WEB[1:])
    with pytest.raises(cuvee.CuveeError, match=re.escape("cuvee.lock(blend, upgrade=['data'])")):
        cuvee.lock(blend, check=True)
    assert cuvee.lock(blend, upgrade=["data"]).changes[0].startswith("moved data")


def test_plan_and_preview(mix, release):
    planned = cuvee.plan(mix.path, store=mix.store)
    assert [source.parts_to_build for source in planned.sources] == [0, 0]
    (chat,) = cuvee.preview(mix.path, source="chat", rows=2, store=mix.store).sources
    assert [document.line for document in chat.documents] == [1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *_: cuvee.build(["mix.yaml"]), "`blend` cannot be ['mix.yaml']"),
        (lambda *_: cuvee.build("a\0b"), "`blend` cannot be"),
        (lambda *_: cuvee.build("missing.yaml"), "cannot read missing.yaml"),
        (
            lambda *_: cuvee.build({"sources": [{"path": {"a"}}]}),
            "[0].path is of type `set`",
        ),
        (lambda *_: cuvee.build({"sorces": []}), "did you mean `sources`?"),
        (lambda path, _: cuvee.build(path, workers=0), "`workers` cannot be 0"),
        (lambda path, _: cuvee.build(path, workers="2"), "`workers` cannot be '2'"),
        (lambda path, _: cuvee.build(path, locked="no"), "give True or False"),
        (lambda path, _: cuvee.build(path, progress=True), "give a function"),
        (lambda path, _: cuvee.build(path, store=3), "`store` cannot be 3"),
        (lambda path, _: cuvee.build(path, store=Path("s3://a/b")), "give it as a string"),
        (lambda path, _: cuvee.preview(path, source="wbe"), "did you mean `web`?"),
        (lambda path, _: cuvee.preview(path, rows=0), "`rows` cannot be 0"),
        (lambda path, _: cuvee.lock(path, check=True, upgrade=True), "opposite things"),
        (lambda path, _: cuvee.lock(path, upgrade=[1]), "`upgrade` cannot be [1]"),
        (lambda *_: cuvee.open_release(None), "`reference` cannot be None"),
        (lambda *_: cuvee.open_release("mix@12"), "does not name a release"),
        (lambda _, release: release.documents("wbe"), "did you mean `web`?"),
        (lambda _, release: release.documents("web", "validation"), "did you mean `valid`?"),
        (lambda _, release: release.ledger(0), "`source` cannot be 0"),
    ],
)
def test_bad_input_is_explained(mix, release, tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cuvee.CuveeError, match=re.escape(message)):
        call(mix.path, release)
    assert not list(tmp_path.iterdir())


def test_a_process_that_may_have_no_children_builds_alone(project):
    write_mix(project)
    options = {"store": project.store, "workers": 2}
    process = multiprocessing.get_context("fork").Process(
        target=cuvee.build, args=[project.path], kwargs=options, daemon=True
    )
    process.start()
    process.join()
    assert process.exitcode == 0


# A program with settings of its own, and, as in a notebook, an event loop and no real stdout.
HOST = """
import asyncio, csv, gc, io, logging, os, signal, sys, warnings
from pathlib import Path

def state():
    loggers = [logging.getLogger(name) for name in ("", "cuvee", "great_expectations", "urllib3")]
    return {
        "environment": dict(os.environ),
        "levels": [(logger.level, logger.propagate) for logger in loggers],
        "handlers": [list(logger.handlers) for logger in loggers[:2]],
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "warnings": (list(warnings.filters), warnings.showwarning),
        "gc": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
        "other": (os.getcwd(), csv.field_size_limit()),
    }

def use_cuvee(workers):
    import cuvee

    cuvee.lock("mix.yaml")
    cuvee.plan("mix.yaml")
    cuvee.preview("mix.yaml")
    cuvee.build("mix.yaml", workers=workers)
    # Mending this logs a warning.
    for shard in Path("store/shards").glob("*.bin"):
        shard.write_bytes(b"damaged")
    release = cuvee.build("mix.yaml", workers=workers)
    assert cuvee.open_release("mix").documents("web")[0].text
    assert release.ledger("web").num_rows
    if os.path.exists("photos.yaml"):
        cuvee.build("photos.yaml", workers=workers)

async def main(workers, place):
    before = state()
    if place == "thread":
        await asyncio.to_thread(use_cuvee, int(workers))
    else:
        use_cuvee(int(workers))
    for name, after in state().items():
        assert after == before[name], (name, [one for one in after if one not in before[name]])

logging.getLogger("great_expectations").setLevel(logging.ERROR)
signal.signal(signal.SIGTERM, lambda *_: None)
sys.stdout = io.StringIO()
asyncio.run(main(*sys.argv[1:]))
assert sys.stdout.getvalue() == ""
"""


@pytest.fixture
def clean_environment(monkeypatch):
    """Without the developer's own values for what Cuvee sets, which would hide a leak."""
    prefixes = ("GX_", "TOKENIZERS_", "RAYON_", "FASTOKENS_")
    for name in list(os.environ):
        if name.startswith(prefixes):
            monkeypatch.delenv(name)


@pytest.mark.usefixtures("clean_environment")
@pytest.mark.parametrize(
    ("workers", "place"),
    [
        (2, "thread"),
        pytest.param(1, "thread", marks=pytest.mark.full),
        pytest.param(2, "main", marks=pytest.mark.full),
        pytest.param(1, "main", marks=pytest.mark.full),
    ],
)
@pytest.mark.full
def test_the_calling_program_is_left_alone(project, workers, place):
    write_mix(project)
    # Pins the tokenizer, which would take the new process seconds.
    project.plan()
    process = python(HOST, project.folder, workers, place)
    assert process.stdout == ""
    assert process.stderr == ""


@pytest.mark.full
@pytest.mark.usefixtures("clean_environment")
@pytest.mark.parametrize("workers", [1, 2])
def test_the_hub_s3_tables_and_images_leave_it_alone_too(project, hub, s3, workers):
    hub.commit("acme/web", {"train.csv": table([["text"], *([row["text"]] for row in WEB)])})
    open_store(s3).put("chat.jsonl", jsonl(CHATS))
    project.blend(captioned_folder(project, 3), tokenizer=None, **ENERGON).rename(
        project.folder / "photos.yaml"
    )
    project.blend(
        {"name": "web", "hf_dataset": "acme/web"},
        {"path": f"{s3}/chat.jsonl", "content_field": "messages"},
    )
    process = python(HOST, project.folder, workers, "thread")
    assert process.stdout == ""
    assert process.stderr == ""


@pytest.mark.full
@pytest.mark.usefixtures("clean_environment")
@pytest.mark.parametrize("name", ["llama3", "qwen", "tekken"])
def test_an_engine_keeps_to_one_thread_with_no_lasting_variables(project, fixtures, name):
    project.write("data.jsonl", WEB)
    project.blend("data.jsonl", tokenizer=str(fixtures / "tokenizers" / name))
    project.build()
    code = """
import os, cuvee
from cuvee.tokens.engine import Engine, GuardedEncoder

snapshot = cuvee.open_release("mix").published.snapshot()
threads = len(os.listdir("/proc/self/task"))
engine, text = Engine(snapshot), open(os.__file__).read()
texts = [text * 50, text.replace("def", list(snapshot.special_ids.values())[0])] + [text] * 20
GuardedEncoder(engine, None).encode(texts, True)
engine.slow(texts[1:3], True)
assert len(os.listdir("/proc/self/task")) == threads
assert "TOKENIZERS_PARALLELISM" not in os.environ
"""
    python(code, project.folder)


@pytest.mark.full
def test_documents_are_read_from_s3(mix, release, s3):
    remote = cuvee.build(mix.path, store=s3, workers=2)
    assert remote.data_blend.startswith(s3)
    for name in ("web", "chat"):
        assert list(remote.documents(name)) == list(release.documents(name))
        assert remote.documents(name)[-1].text == release.documents(name)[-1].text
        assert remote.ledger(name) == release.ledger(name)


@pytest.mark.full
def test_the_manual_s_examples_run(project):
    project.cuvee("init", "--tokenizer", project.tokenizer)
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    process = python("\n".join(examples), project.folder)
    assert process.stdout.endswith("did you mean `chat`?\n")
    assert process.stderr == ""
