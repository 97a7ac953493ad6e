"""An Airflow that mounts `dags/`, `plugins/` and `include/`, with and without Cuvee installed."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LOAD = {
    "plugins": """
from airflow import plugins_manager
apps = [app["url_prefix"] for app in plugins_manager.get_fastapi_plugins()[0]]
found = [apps.count("/cuvee"), plugins_manager.get_import_errors()]
""",
    "dags": """
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(os.environ["AIRFLOW_HOME"] + "/dags")
found = ["cuvee_web-small" in bag.dags, bag.import_errors]
""",
}


def libraries_alone(folder):
    """A folder of all that is installed here but Cuvee."""
    folder.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "cuvee" not in path.name:
            (folder / path.name).symlink_to(path)
    return str(folder)


@pytest.mark.parametrize(
    ("folder", "is_installed"), [("plugins", True), ("plugins", False), ("dags", False)]
)
@pytest.mark.full
def test_airflow_finds_cuvee_once(tmp_path, folder, is_installed):
    for name in ("dags", "plugins", "include"):
        (tmp_path / name).symlink_to(ROOT / name)
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    python = [sys.executable]
    if not is_installed:
        python.append("-S")
        environment["PYTHONPATH"] = libraries_alone(tmp_path / "site")
        command = [*python, "-c", "import cuvee"]
        assert subprocess.run(command, env=environment, capture_output=True).returncode == 1
    script = f"import json, os\n{LOAD[folder]}\nprint(json.dumps(found))"
    printed = subprocess.check_output([*python, "-c", script], cwd=tmp_path, env=environment)
    assert json.loads(printed.splitlines()[-1]) == [1, {}]
