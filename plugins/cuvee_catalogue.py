"""Registers the catalogue in an Airflow that mounts `include/` instead of installing Cuvee."""

import sys
from importlib.metadata import entry_points
from pathlib import Path

# An installed Cuvee registers it by an entry point, and Airflow reports a second one as an error.
if not entry_points(group="airflow.plugins", name="cuvee"):
    sys.path.append(str(Path(__file__).parents[1] / "include"))
    from cuvee.web.plugin import Catalogue  # noqa: F401
