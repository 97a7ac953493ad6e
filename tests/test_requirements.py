"""What the project claims to run on. `tests/full/test_installed.py` resolves and installs it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("minor", range(10, 16))
def test_the_package_and_the_makefile_accept_the_same_pythons(minor):
    is_supported = 11 <= minor <= 14
    assert (f"3.{minor}.2" in SpecifierSet(PROJECT["requires-python"])) == is_supported
    command = ["make", "--no-print-directory", "--dry-run", "--always-make", "install"]
    recipe = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    (check,) = (line.split("'")[1] for line in recipe.splitlines() if "version_info" in line)
    pretending = f"import sys; sys.version_info = (3, {minor}, 2); {check}"
    checked = subprocess.run([sys.executable, "-c", pretending], capture_output=True, text=True)
    assert (checked.returncode == 0) == is_supported
    assert ("Python 3.11 to 3.14" in checked.stderr) != is_supported


@pytest.mark.parametrize("page", ["README.md", "docs/development.md"])
def test_the_manual_claims_those_pythons(page):
    assert "Python 3.11 to 3.14" in (ROOT / page).read_text()


def test_tokenizers_stays_below_the_version_that_changes_its_interface():
    allowed = {one.name: one.specifier for one in map(Requirement, PROJECT["dependencies"])}
    assert "0.23.3" in allowed["tokenizers"]
    assert "1.0.1" not in allowed["tokenizers"]
