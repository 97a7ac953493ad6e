"""A package outside Cuvee adds a location, with one module and one entry point."""

import gzip
import json
import os
import re
from pathlib import Path

import pytest

from tests.support.data import jsonl, parquet, text_rows
from tests.support.media import CAPTIONS, ENERGON, picture

MANUAL = Path(__file__).parents[2] / "docs/sources.md"


@pytest.fixture
def cuvee(project):
    """The real command, with the location that the manual shows installed beside it."""
    code = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    project.write("site/toy_location.py", code)
    project.write("site/toy-1.dist-info/METADATA", "Name: toy\nVersion: 1\n")
    points = "[cuvee.locations]\ntoy = toy_location:Toy\n"
    project.write("site/toy-1.dist-info/entry_points.txt", points)
    search_path = [str(project.folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {
        "PYTHONPATH": os.pathsep.join(search_path),
        "TOY_ROOT": str(project.folder / "far"),
    }
    return lambda *arguments, **options: project.cuvee(*arguments, **options, **environment)


def built(cuvee, project):
    result = json.loads(cuvee("build", project.path, "--json").stdout)
    manifest = project.store / f"blends/mix/releases/{result['release']}/manifest.json"
    return json.loads(manifest.read_text())


@pytest.mark.full
def test_a_blend_checks_locks_and_builds(project, cuvee):
    project.write("far/corpus/web/a.jsonl", text_rows(30, seed=1))
    project.write("far/corpus/web/deep/b.jsonl.gz", gzip.compress(jsonl(text_rows(20, seed=2))))
    project.write("far/corpus/web/c.parquet", parquet(text_rows(10, seed=3)))
    project.write("far/corpus/webby.jsonl", text_rows(5, seed=4))
    project.blend(
        {"name": "folder", "path": "toy://corpus/web"},
        {"name": "glob", "path": "toy://corpus/*/*.jsonl", "max_samples": 25},
        {"name": "file", "path": "toy://corpus/webby.jsonl"},
    )
    cuvee("check", project.path)
    cuvee("lock", project.path)
    assert "deep/b.jsonl.gz" in project.path.with_suffix(".lock").read_text()
    manifest = built(cuvee, project)
    assert [source["rows"]["kept"] for source in manifest["sources"]] == [60, 25, 5]
    cuvee("verify", "mix")

    project.write("far/corpus/webby.jsonl", text_rows(6, seed=4))
    refused = cuvee("build", project.path, "--locked", status=1)
    assert "source `file` is not what the lock pins: webby.jsonl changed" in refused.stderr


@pytest.mark.full
def test_a_table_finds_the_media_beside_it(project, cuvee):
    rows = [{"file_name": f"in/{n}.png", "text": f"photo {n}"} for n in range(3)]
    project.write("far/photos/metadata.jsonl", rows)
    for n in range(3):
        project.write(f"far/photos/in/{n}.png", picture(n))
    project.blend({"path": "toy://photos", **CAPTIONS}, tokenizer=None, **ENERGON)
    assert built(cuvee, project)["sources"][0]["rows"]["kept"] == 3


def test_without_the_package_the_blend_is_refused(project):
    project.blend("toy://corpus/web")
    refused = project.cuvee("check", project.path, status=1)
    assert "install a package that reads `toy://`" in refused.stderr


@pytest.mark.parametrize(
    ("path", "module", "problem"),
    [
        ("toy://key:secret@corpus/web", None, "must not hold credentials"),
        ("toy:///web", None, "`toy://bucket/prefix`"),
        ("file:///web", None, "should be a local path"),
        ("toy://corpus/web", "import absent_sdk", "cannot load the location for `toy://`"),
        ("toy://corpus/web", "class Toy: pass", "is not a location"),
    ],
)
def test_mistakes_are_explained(project, cuvee, path, module, problem):
    if module:
        project.write("site/toy_location.py", module)
    project.blend(path)
    assert problem in cuvee("check", project.path, status=1).stderr
