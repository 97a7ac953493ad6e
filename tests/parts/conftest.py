import pytest

from cuvee.core import kinds
from cuvee.curation.loading import load_steps
from tests.support import team


@pytest.fixture
def team_steps(project, monkeypatch):
    """Makes the steps `watch` and `fixable` available, with no calls yet."""
    team.install(
        project, monkeypatch, watch="tests.support.team:Watch", fixable="tests.support.team:Fixable"
    )
    team.calls.clear()
    load_steps.cache_clear()
    yield
    kinds._installed.cache_clear()
