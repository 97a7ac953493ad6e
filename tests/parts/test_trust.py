"""Once an audit has caught fastokens, nothing that it made may reach a release."""

import shutil

import numpy as np
import pytest

from cuvee.authoring.preview import preview_sources
from cuvee.compat.megatron_preprocess_data import megatron_preprocess_data
from cuvee.core.errors import QualityError, TokenizerError
from cuvee.parts import encoding
from cuvee.runners import local
from cuvee.spec.requests import Request
from cuvee.stages.resolve import temporary_run
from cuvee.stages.validate import validate
from cuvee.tokens import engine
from tests.support.data import TEMPLATE, text_rows
from tests.support.project import read_pair

OUTPUTS = {"packed": {"length": 512}}


@pytest.fixture
def break_engine(monkeypatch):
    """Wrong ids in every batch, which an audit sees only in one that has the word `caught`."""
    fast, audit = engine.Engine.fast, engine.GuardedEncoder._audit

    def wrong(self, texts, framed):
        ids, lengths = fast(self, texts, framed)
        return np.where(ids > 9, ids ^ np.uint32(len(texts) > 1), ids), lengths

    def unlucky_audit(self, texts, *encoded):
        if "caught" in "".join(texts):
            audit(self, texts, *encoded)

    def switch():
        monkeypatch.setattr(encoding, "_loaded", {})
        monkeypatch.setattr(engine.Engine, "fast", wrong)
        monkeypatch.setattr(engine.GuardedEncoder, "_audit", unlucky_audit)

    return switch


@pytest.fixture
def files(project):
    """The one that gives it away is the smallest and the last, so the others are done by then."""
    for number in range(4):
        project.write(f"web/{number}.jsonl", text_rows(40, number))
    project.write("web/9.jsonl", [{"text": "the caught harbour"}] * 3)


def later_process():
    encoding._loaded.clear()


@pytest.mark.parametrize("workers", [1, 2])
def test_the_whole_run_distrusts_it(project, files, break_engine, workers):
    project.blend("web", outputs=OUTPUTS)
    expected = project.build("sound")
    break_engine()
    built = project.build(workers=workers)
    assert built.identity() == expected.identity()
    assert built.result.engine == "transformers"


def test_so_does_select_when_it_builds_parts_itself(project, files, break_engine, monkeypatch):
    project.blend("web/[0-3].jsonl", "web/9.jsonl")
    expected = project.build("sound")
    break_engine()
    monkeypatch.setattr(local, "make_parts", lambda *arguments: None)
    assert project.build().identity() == expected.identity()


def test_so_do_later_runs_until_the_engine_is_upgraded(project, files, break_engine, monkeypatch):
    project.write("other.jinja", TEMPLATE + " ")
    project.blend("web/0.jsonl", chat_template="other.jinja")
    expected = project.build("sound")
    break_engine()
    project.blend("web/9.jsonl", name="first")
    project.build()
    project.cuvee("gc", "--delete")
    later_process()
    project.blend("web/0.jsonl", chat_template="other.jinja")
    built = project.build()
    assert built.identity() == expected.identity()
    assert "an audit caught fastokens" in " ".join(built.result.warnings)

    monkeypatch.setattr("cuvee.parts.trust.fastokens_version", lambda: "99.0")
    project.blend("web/1.jsonl", name="upgraded")
    assert project.build().result.engine == "fastokens"


def test_a_release_with_wrong_ids_is_neither_reused_nor_rewritten(project, files, break_engine):
    project.blend("web/0.jsonl", outputs=OUTPUTS)
    expected = project.build("sound")
    break_engine()
    wrong = project.build()
    assert wrong.documents() != expected.documents()
    project.blend("web/9.jsonl", name="other")
    project.build()
    project.blend("web/0.jsonl", outputs=OUTPUTS)
    with pytest.raises(QualityError, match=f"mix@{wrong.result.release} differs from what trans"):
        project.build()
    project.cuvee("verify", "mix")
    shutil.rmtree(project.store / wrong.folder)
    assert project.build().identity() == expected.identity()


def test_a_release_that_was_right_all_along_stays(project, files, break_engine):
    project.blend("web/0.jsonl", outputs=OUTPUTS)
    expected = project.build().identity()
    break_engine()
    project.blend("web/9.jsonl", name="other")
    project.build()
    project.blend("web/0.jsonl", outputs=OUTPUTS)
    assert project.build().identity() == expected


def test_a_run_that_hears_of_it_too_late_publishes_nothing(
    project, files, break_engine, monkeypatch
):
    break_engine()
    other = project.write("other.yaml", project.blend("web/9.jsonl").read_text())
    project.blend("web/0.jsonl")

    def caught_by_a_preview(task_ref):
        with temporary_run(Request(blend=str(other), store=str(project.store))) as run:
            (preview,) = preview_sources(run, [0], 1)
        assert "the caught harbour" in preview.documents[0].text
        return validate(task_ref)

    monkeypatch.setattr("cuvee.stages.validate.validate", caught_by_a_preview)
    with pytest.raises(TokenizerError, match="after this run had selected its rows"):
        project.build()
    assert project.published_nothing()


def test_the_drop_in_does_its_earlier_outputs_again(project, files, break_engine):
    def tokenize(folder, *names):
        prefixes = megatron_preprocess_data(
            jsonl_paths=[project.folder / f"web/{name}.jsonl" for name in names],
            tokenizer_name_or_path=project.tokenizer,
            output_dir=project.folder / folder,
        )
        return list(map(read_pair, prefixes))

    expected = tokenize("sound", 0, 9, 1)
    break_engine()
    assert tokenize("out", 0) != expected[:1]
    assert tokenize("out", 0, 9) == expected[:2]
    later_process()
    assert tokenize("out", 1) == expected[2:]
