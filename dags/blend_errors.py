"""Shows broken blend files among Airflow's DAG import errors, and leaves the other DAGs alone."""

import os
import sys
from pathlib import Path

INCLUDE = Path(__file__).parents[1] / "include"
# For an Airflow that mounts that folder. An installed Cuvee comes first.
sys.path.append(str(INCLUDE))

from cuvee.runners.airflow.discovery import raise_blend_errors  # noqa: E402

BLENDS = Path(os.environ.get("CUVEE_BLENDS") or INCLUDE / "blends")

raise_blend_errors(BLENDS)
