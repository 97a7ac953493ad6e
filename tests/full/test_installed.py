"""Cuvee as its users get it: installed into a new environment, away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd, status=0):
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert process.returncode == status, process.stderr
    return process


@pytest.mark.long
def test_init_build_and_run(tmp_path):
    uv = (sys.executable, "-m", "uv")
    run(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
    wheel = next(tmp_path.glob("*.whl")).as_uri()
    run(*uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    pinned = ("--constraint", ROOT / "requirements.txt", "--reinstall-package", "cuvee")
    install = (*uv, "pip", "install", "--python", "env/bin/python", *pinned)
    cuvee = tmp_path / "env/bin/cuvee"

    def installed():
        (package,) = tmp_path.glob("env/lib/*/site-packages/cuvee")
        return {path for path in package.rglob("*") if "__pycache__" not in path.parts}

    run(*install, f"cuvee @ {wheel}", cwd=tmp_path)
    run(cuvee, "init", cwd=tmp_path)
    built = json.loads(run(cuvee, "build", "blend.yaml", "--json", cwd=tmp_path).stdout)
    assert "`airflow` extra" in run(cuvee, "run", "blend.yaml", cwd=tmp_path, status=1).stderr
    from_wheel = installed()

    # Both origins give the same files, so each command need run on only one.
    run(*install, f"cuvee[airflow] @ git+{ROOT.as_uri()}", cwd=tmp_path)
    assert installed() == from_wheel
    options = ("--store", "by-dag", "--json")
    by_dag = json.loads(run(cuvee, "run", "blend.yaml", *options, cwd=tmp_path).stdout)
    assert by_dag.keys() == built.keys()
    assert Path(by_dag["manifest"]).read_text() == Path(built["manifest"]).read_text()
    assert by_dag["parts"] == built["parts"] == {"built": 2, "reused": 0}
