"""Each numbered folder was written by the version that introduced that format. Never edit one."""

import json
import shutil
from pathlib import Path

import pytest

from cuvee.releases.catalog import open_release
from cuvee.releases.verify import verify_release
from cuvee.store import open_store
from tests.support.project import Project

RECORDED = Path(__file__).parent / "formats"
FORMATS = sorted(path.name for path in RECORDED.iterdir())


@pytest.fixture(params=FORMATS)
def stored(request, tmp_path):
    return Project(shutil.copytree(RECORDED / request.param, tmp_path / "old"), "")


def test_a_stored_release_opens_whole(stored):
    verdict = verify_release(open_release(open_store(str(stored.store)), "mix"), threads=1)
    assert (verdict.problems, verdict.shards) == ([], len(list(stored.store.glob("shards/*.bin"))))
    traced = stored.cuvee("trace", "mix", "--source", "web", "--document", "0", "--json")
    row = json.loads(traced.stdout)
    line = (stored.folder / row["file"]).read_text().splitlines()[row["line"] - 1]
    assert json.loads(line)["text"] in row["text"]


def test_a_stored_lock_gives_the_stored_release(stored):
    before = open_release(open_store(str(stored.store)), "mix").manifest
    rebuilt = stored.build("empty", locked=True)
    assert open_release(rebuilt.store, "mix").manifest == before
