"""A package outside Cuvee adds a step that takes a batch, with one module and one line."""

import re
import sys
from pathlib import Path

import pytest

from cuvee.core import kinds
from cuvee.core.errors import BlendError
from tests.support import team
from tests.support.data import TEMPLATE, chat_rows, turn

MANUAL = (Path(__file__).parents[2] / "docs/curation.md").read_text()
# The manual's second example.
CODE = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def install(project, monkeypatch):
    def with_change(old="", new=""):
        project.write("site/toy_steps.py", CODE.replace(old, new))
        team.install(project, monkeypatch, short="toy_steps:Short")

    yield with_change
    sys.modules.pop("toy_steps", None)
    kinds._installed.cache_clear()


def test_it_drops_rows_and_its_verdicts_are_cached(project, install):
    install()
    rows = [{"text": "brief"}, {"text": "this one goes on for too long"}]
    built = project.build_file(rows, curation=[{"short": {"max_characters": 10}}])
    assert built.texts() == ["brief"]
    assert built.rows["dropped"] == {"short.too_long": 1}
    assert built.result.work.filtered_rows == 2
    project.blend("data.jsonl", curation=[{"short": {"max_characters": 10}}], dedup="near")
    assert project.build().result.work.filtered_rows == 0


def test_a_row_that_cannot_be_rendered_costs_no_other(project, install):
    install(
        "lengths = [", "[sample.rewrite(lambda t: t + '!', 'x') for sample in samples]; lengths = ["
    )
    refusal = "{% if 'bad' in messages[0].content %}{{ raise_exception('no') }}{% endif %}"
    project.write("t.jinja", refusal + TEMPLATE)
    rows = [*chat_rows(3), {"messages": [turn("user", "bad"), turn("assistant", "row")]}]
    settings = {"chat_template": "t.jinja", "quality": {"max_bad_fraction": 0.5}}
    built = project.build_file(rows, blend=settings, content_field="messages", curation=["short"])
    assert built.rows["dropped"] == {"template_error": 1}
    assert [text.count("!") for text in built.texts()] == [2, 2, 2]


def test_too_few_verdicts_are_an_error(project, install):
    install("in lengths]", "in lengths[1:]]")
    with pytest.raises(BlendError, match=r"step `short` failed: .* 1 verdicts for 2 rows"):
        project.build_file([{"text": "one"}, {"text": "two"}], curation=["short"])
