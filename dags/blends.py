"""One Airflow DAG for each blend file."""

import os
import sys
from pathlib import Path

INCLUDE = Path(__file__).parents[1] / "include"
# For an Airflow that mounts that folder. An installed Cuvee comes first.
sys.path.append(str(INCLUDE))

from cuvee.runners.airflow.dags import blend_dags  # noqa: E402

BLENDS = Path(os.environ.get("CUVEE_BLENDS") or INCLUDE / "blends")

globals().update(blend_dags(BLENDS))
