import shlex
import shutil

import pytest

from cuvee.authoring.lock import check_lock, write_lock
from cuvee.config.blend_file import load_blend
from cuvee.core.errors import BlendError, CuveeError, NewerFormatError, SourceError, TokenizerError
from cuvee.store import open_store
from tests.support import data
from tests.support.data import jsonl, text_rows

WEB, NEWS = ({"hf_dataset": f"acme/{name}", "files": "*.jsonl"} for name in ("web", "news"))


def lock(project, upgrade=None):
    return write_lock(open_store(str(project.store)), load_blend(project.path), upgrade)


def check(project):
    return check_lock(open_store(str(project.store)), load_blend(project.path))


@pytest.fixture
def move_on(hub, project):
    def move_on(name="1.jsonl"):
        for seed, dataset in enumerate(("acme/web", "acme/news")):
            hub.commit(dataset, {name: jsonl(text_rows(50, seed=f"{seed}{name}"))})

    move_on("0.jsonl")
    project.blend(WEB, NEWS)
    return move_on


def sizes(built):
    return [source["documents"] for source in built.sources]


def test_a_teammate_with_an_empty_store_gets_the_same_release(project, move_on):
    project.blend(WEB, NEWS, target_tokens=2000)
    lock(project)
    mine, written = project.build(), (project.folder / "mix.lock").read_text()
    move_on()
    assert project.build("theirs", locked=True).manifest == mine.manifest
    assert project.build("theirs", refresh=True, accept_drift=True).identity() != mine.identity()
    assert (project.folder / "mix.lock").read_text() == written == mine.file("blend.lock")
    assert len(written.splitlines()) < 30


def test_pins_move_only_when_asked(project, move_on):
    assert len(lock(project).changes) == 3
    move_on()
    project.blend(NEWS | {"name": "papers", "weight": 2}, WEB | {"weight": 1})
    check(project)
    assert (lock(project).changes, sizes(project.build(locked=True))) == ([], [50, 50])
    assert lock(project, ["web"]).changes[0].startswith("moved web from")
    assert sizes(project.build()) == [50, 100]
    lock(project, [])
    assert sizes(project.build()) == [100, 100]
    with pytest.raises(BlendError, match="did you mean `web`"):
        lock(project, ["wbe"])


def test_a_stale_lock(project, move_on):
    with pytest.raises(BlendError, match=r"mix\.lock does not exist"):
        project.build(locked=True)
    project.blend(WEB)
    lock(project)
    move_on()
    project.blend(WEB, NEWS)
    for strict in (check, lambda project: project.build(locked=True)):
        with pytest.raises(BlendError, match="does not cover source `news`"):
            strict(project)
    built = project.build()
    assert sizes(built) == [50, 100]
    assert "does not cover source `news`" in built.result.warnings[0]
    lock(project)
    project.blend(NEWS)
    with pytest.raises(BlendError, match="pins `web`, which the blend no longer has"):
        check(project)


def test_a_commit_that_is_gone_is_named(project, hub, move_on):
    commit = lock(project).lock.sources[1].commit
    move_on()
    del hub.repos["acme/news"].commits[commit]
    with pytest.raises(SourceError, match=f"source `news`: dataset acme/news at {commit}"):
        project.build()


@pytest.mark.parametrize("count", [3, 30])
def test_changed_files_are_named(project, count):
    for n in range(count):
        project.write(f"web/{n}.jsonl", text_rows(5, seed=n))
    project.blend("web")
    lock(project)
    project.write("web/1.jsonl", text_rows(6))
    (project.folder / "web/2.jsonl").unlink()
    with pytest.raises(SourceError, match=r"`web` is not .* 2.jsonl removed; 1.jsonl changed"):
        project.build()
    # A long listing is in the store, not the lock.
    named = "1.jsonl changed" if count == 3 else "web has 29 files"
    with pytest.raises(SourceError, match=named):
        project.build("empty")
    assert sizes(project.build(refresh=True)) == [5 * count - 4]


def test_a_changed_tokenizer_fails_even_on_a_refresh(project):
    project.tokenizer = str(shutil.copytree(project.tokenizer, project.folder / "tokenizer"))
    project.write("a.jsonl", text_rows(5))
    project.blend("a.jsonl")
    version = lock(project).lock.tokenizer.transformers
    data.save_tiny_tokenizer(project.folder / "tokenizer", ["harbours"] * 9)
    with pytest.raises(TokenizerError, match="not the one that the lock pins\n\nhint: restore"):
        project.build(refresh=True)
    path = project.folder / "mix.lock"
    path.write_text(path.read_text().replace(version, "5.0.1"))
    with pytest.raises(TokenizerError, match=r"install transformers==5\.0\.1"):
        project.build()


def test_a_newer_or_broken_lock_is_refused(project):
    project.blend("a.jsonl")
    project.write("mix.lock", "format: 3\nwhatever: comes next")
    with pytest.raises(NewerFormatError, match=r"format 3.*\n\nhint: upgrade Cuvee"):
        project.build()
    project.write("mix.lock", "<<<<<<< ours\nformat: 1\n=======")
    with pytest.raises(BlendError, match="not a valid lock"):
        project.build()


def test_a_releases_own_two_files_reproduce_it(project, hub):
    hub.commit("acme/web", {"0.jsonl": jsonl(text_rows(50))})
    project.blend(WEB)
    built = project.build()
    hub.commit("acme/web", {"9.jsonl": jsonl(text_rows(50, seed=9))})
    project.write("copy/blend.lock", built.file("blend.lock"))
    project.path = project.write("copy/config.yaml", built.file("config.yaml"))
    assert project.build("empty", locked=True).identity() == built.identity()

    # Beside a blend.yaml, that name is taken.
    project.write("copy/blend.yaml", "")
    with pytest.raises(BlendError, match=r"copy its blend\.lock to that name"):
        project.build("other", locked=True)
    project.write("copy/config.lock", built.file("blend.lock"))
    assert project.build("other", locked=True).identity() == built.identity()


@pytest.mark.parametrize("changed", ["data.jsonl", "quiz.jsonl", "chat.jinja"])
def test_the_hint_runs_as_written_and_moves_only_that_pin(project, changed):
    files = {"data.jsonl": text_rows(5), "quiz.jsonl": text_rows(1, seed=1), "chat.jinja": "a"}
    for name, content in files.items():
        project.write(name, content)
    step = {"decontaminate": {"path": "quiz.jsonl", "field": "text"}}
    project.blend("data.jsonl", curation=[step], chat_template="chat.jinja")
    lock(project)
    project.write(changed, files[changed] * 2)
    with pytest.raises(CuveeError) as caught:
        project.build()
    _, _, blend, flag, name = shlex.split(caught.value.hint.split("`")[1])
    assert (blend, flag) == (str(project.path), "--upgrade")
    for other in {"data", "decontaminate", "tokenizer"} - {name}:
        with pytest.raises(CuveeError, match="the lock pins"):
            lock(project, [other])
    assert len(lock(project, [name]).changes) == 1


def test_sources_at_one_location_are_upgraded_together(project):
    project.write("data.jsonl", text_rows(5))
    project.blend(*({"path": "data.jsonl", "name": name} for name in "xy"))
    lock(project)
    project.write("data.jsonl", text_rows(6))
    assert [change.split()[1] for change in lock(project, ["x"]).changes] == ["x", "y"]
