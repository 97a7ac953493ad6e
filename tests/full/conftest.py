from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.full)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUVEE_CACHE", str(tmp_path / "trainer-cache"))


@pytest.fixture(autouse=True)
def _fresh_boto3_session(monkeypatch):
    """Megatron uses boto3's default session, which would keep an earlier test's credentials."""
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
