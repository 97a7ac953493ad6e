import pytest

from cuvee.core.errors import QualityError
from tests.support.data import text_rows

ROWS = text_rows(300)


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (ROWS[:200], "shrank from"),
        (text_rows(1500, words=8), "shifted from"),
        (ROWS + [{"text": ""}] * 100, "keeps 75.0% of its rows, down from 100.0%"),
    ],
    ids=["shrinks", "shifts", "drops"],
)
def test_drift_stops_the_publish_until_it_is_accepted(project, rows, problem):
    first = project.build_file(ROWS).result.release
    with pytest.raises(QualityError, match=f"(?s)`data` {problem}.*{first}.*--accept-drift"):
        project.build_file(rows)
    assert [path.name for path in (project.store / "blends/mix/releases").iterdir()] == [first]
    accepted = project.build(accept_drift=True).result
    assert accepted.latest == "moved"
    assert problem in accepted.warnings[0]
    assert project.build().result.warnings == []


def test_growth_and_edits_to_the_blend_are_not_drift(project):
    project.build_file(ROWS)
    assert project.build_file(text_rows(900)).result.latest == "moved"
    # The release exists, but going back to it is still a loss of two thirds.
    with pytest.raises(QualityError, match="shrank"):
        project.build_file(ROWS)
    assert project.build_file(ROWS, blend={"quality": {"max_shrink": 0.6}}).result.latest == "moved"
    assert (
        project.build_file(ROWS[:150], blend={"quality": {"max_shrink": 0.6}}).result.latest
        == "moved"
    )


def test_data_that_moved_is_still_watched(project):
    first = project.build_file(ROWS, "old/data.jsonl").result.release
    assert project.build_file(ROWS, "new/data.jsonl").result.release == first
    with pytest.raises(QualityError, match="shrank"):
        project.build_file(ROWS[:10], "new/data.jsonl")
    assert project.build_file(ROWS[:10], "other/data.jsonl").result.latest == "moved"
