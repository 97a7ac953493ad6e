"""Bad settings, pins, plugins, and how curation is shown."""

import json
import re
import shutil
import sys
from importlib import invalidate_caches
from pathlib import Path

import pytest

from cuvee.authoring.check import check_blend
from cuvee.authoring.lock import write_lock
from cuvee.config.blend_file import load_blend
from cuvee.core import kinds
from cuvee.core.errors import CuveeError
from cuvee.curation.filters import language
from cuvee.store import open_store
from tests.support.curating import LANGUAGE_MODEL
from tests.support.data import chat_rows, jsonl, text_rows

ROWS = text_rows(30)
ENGLISH = [{"text": "The ferry leaves the harbour at six in the morning."}]


def lock(project):
    return write_lock(open_store(str(project.store)), load_blend(project.path))


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"curation": ["gopher_qualty"]}, "did you mean `gopher_quality`"),
        ({"curation": [{"c4": {}, "fineweb": {}}]}, r"curation\[0\] should be one step"),
        ({"curation": [{"c4": {"min_sentence": 1}}]}, "did you mean `min_sentences`"),
        ({"curation": ["token_count"]}, "needs `min` or `max`"),
        ({"curation": [{"token_count": {"min": 9, "max": 1}}]}, "`min` above its `max`"),
        ({"curation": [{"where": {"a": {"is": 1}}}]}, "unknown field `is`"),
        ({"curation": [{"language": {"keep": "English"}}]}, "such as `en`"),
        ({"curation": [{"language": {"keep": "eng", "model": LANGUAGE_MODEL}}]}, "mean `en`"),
        ({"curation": [{"language": {"keep": "en", "model": "a.jsonl"}}]}, "not a fastText file"),
        ({"curation": [{"decontaminate": {"path": "b.jsonl", "field": "q"}}]}, "does not exist"),
        ({"curation": [{"decontaminate": {"hf_dataset": "a/b", "field": "q"}}]}, "needs `split`"),
        ({"dedup": "fuzzy"}, "'exact' or 'near'"),
        ({"dedup": {"method": "exact", "bands": 3}}, "only `method: near`"),
        ({"order": "curriculum"}, "needs `outputs.jsonl`"),
    ],
)
def test_bad_settings_fail_the_check(project, settings, problem):
    project.write("a.jsonl", ROWS)
    with pytest.raises(CuveeError, match=problem):
        check_blend(project.blend("a.jsonl", **settings))


def test_a_sources_own_list_replaces_the_blends(project):
    project.write("a.jsonl", ROWS)
    steps = [{"token_count": {"max": 50}}]
    project.blend("a.jsonl", {"path": "a.jsonl", "curation": []}, curation=steps)
    curated, whole = (source["documents"] for source in project.build().sources)
    assert 0 < curated < whole == 30


def test_an_evaluation_set_is_pinned_and_kept_through_a_refresh(project, hub):
    hub.commit("acme/quiz", {"test.jsonl": jsonl(ROWS[:3])})
    step = {"decontaminate": {"hf_dataset": "acme/quiz", "files": "test.jsonl", "field": "text"}}
    first = project.build_file(ROWS, curation=[step])
    assert first.rows["dropped"] == {"decontaminate.quiz-test": 3}
    lock(project)
    hub.commit("acme/quiz", {"test.jsonl": jsonl(ROWS[:4])})
    assert project.build("empty", refresh=True).identity() == first.identity()
    project.path.with_suffix(".lock").unlink()
    assert project.build().rows["dropped"] == {"decontaminate.quiz-test": 4}


def test_a_changed_or_unreadable_evaluation_set_is_an_error(project):
    project.write("quiz.jsonl", ROWS[:3])
    project.build_file(ROWS, curation=[{"decontaminate": {"path": "quiz.jsonl", "field": "text"}}])
    lock(project)
    project.write("quiz.jsonl", ROWS[:4])
    with pytest.raises(CuveeError, match=r"\(quiz.jsonl\) is not what the lock pins"):
        project.build()
    project.write("quiz.jsonl", [*ROWS[:3], {"question": "?"}])
    with pytest.raises(CuveeError, match="has no `text` at offset"):
        project.build()


def test_the_language_model_counts_by_its_hash_wherever_it_lies(project, hub, monkeypatch):
    def build(store, **model):
        project.write("data.jsonl", ENGLISH)
        project.blend("data.jsonl", curation=[{"language": {"keep": "en", **model}}])
        return project.build(store).identity()

    hub.commit("acme/lid", {"lid.ftz": Path(LANGUAGE_MODEL).read_bytes(), "other": b"x"})
    address = f"{hub.url}/datasets/acme/lid/resolve/main"
    monkeypatch.setattr(language, "OFFICIAL_URL", f"{address}/lid.ftz")
    on_hub = build("a", model="hf://datasets/acme/lid/lid.ftz")
    assert on_hub == build("b", model=LANGUAGE_MODEL) == build("c")
    monkeypatch.setattr(language, "OFFICIAL_URL", f"{address}/other")
    assert build("c") == on_hub
    with pytest.raises(CuveeError, match="does not have the hash"):
        build("d")


@pytest.fixture
def install_plugin(project, monkeypatch):
    """The step that the manual shows, as an installed package."""
    manual = (Path(__file__).parents[2] / "docs/curation.md").read_text()
    code = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    project.write("site/team-1.dist-info/METADATA", "Name: team\nVersion: 1\n")
    points = "[cuvee.curation]\npopular = team_steps:Popular\n"
    project.write("site/team-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(project.folder / "site")

    def install(old="", new=""):
        project.write("site/team_steps.py", code.replace(old, new))
        shutil.rmtree(project.folder / "site/__pycache__", ignore_errors=True)
        sys.modules.pop("team_steps", None)
        invalidate_caches()
        kinds._installed.cache_clear()

    yield install
    kinds._installed.cache_clear()


def test_a_teams_own_step(project, install_plugin):
    install_plugin()
    rows = [{"text": "one\r\n", "stars": 9}, {"text": "two", "stars": 2}]
    built = project.build_file(rows, curation=[{"popular": {"min_stars": 5}}])
    assert built.texts() == ["one\n"]
    assert (built.rows["dropped"], built.rows["changed"]) == (
        {"popular.few_stars": 1},
        {"popular.crlf": 1},
    )
    assert project.build().result.parts.built == 0

    install_plugin('version = "1"', 'version = "2"')
    assert project.build().result.parts.built == 1
    install_plugin('columns = ("stars",)', 'version = "3"')
    with pytest.raises(CuveeError, match="`stars` is not among its `columns`"):
        project.build()
    with pytest.raises(CuveeError, match="unexpected keyword argument 'min_star'"):
        check_blend(project.blend("data.jsonl", curation=[{"popular": {"min_star": 5}}]))


@pytest.mark.parametrize("change", ['sample.text = "x"', 'sample.messages[0]["content"] = "x"'])
def test_a_step_changes_a_row_only_by_rewriting(project, install_plugin, change):
    install_plugin("        sample.rewrite(", f"        {change}\n        sample.rewrite(")
    with pytest.raises(CuveeError, match="is read-only; change a row with"):
        project.build_file(chat_rows(2), content_field="messages", curation=["popular"])


def test_the_manuals_step_reads_csv_too(project, install_plugin):
    install_plugin()
    built = project.build_file("text,stars\none,12\ntwo,9\n", "data.csv", curation=["popular"])
    assert built.texts() == ["one"]


def test_inspect_shows_the_funnel_and_preview_each_reason(project):
    rows = [*ROWS[:5], ROWS[0], {"text": "x"}, {"text": "mail ops@example.net now"}, {"id": 1}]
    blend = {"curation": [{"token_count": {"min": 5}}, "redact"], "dedup": "exact"}
    project.build_file(rows, blend=blend)
    (stages,) = json.loads(project.cuvee("inspect", "mix", "--json").stdout)["funnel"].values()
    left = [(stage["name"], stage["rows_left"]) for stage in stages]
    assert left == [("read", 8), ("token_count", 7), ("redact", 7), ("encode", 7), ("dedup", 6)]
    table = project.cuvee("inspect", "mix").stdout
    assert re.search(r"token_count +1 document_too_short +1 +0 +7 +77.8%", table)
    shown = project.cuvee("preview", "mix.yaml", "--rows", 1).stdout
    for expected in ("document_too_short 2 tokens", "redact.email", "dedup.exact matches source"):
        assert expected in shown


def test_an_evaluation_set_that_takes_most_rows_is_drift(project):
    project.write("quiz.jsonl", ROWS[:1])
    project.build_file(ROWS, curation=[{"decontaminate": {"path": "quiz.jsonl", "field": "text"}}])
    project.write("quiz.jsonl", ROWS[:25])
    with pytest.raises(CuveeError, match="shrank"):
        project.build()
