import shutil
from pathlib import Path

import pytest

from cuvee.core.errors import CuveeError
from cuvee.runners.airflow.embedded import embedded_airflow
from cuvee.runners.airflow.follow import follow, task_instances, trigger
from tests.support.data import jsonl, text_rows
from tests.support.servers import wait_until

EXAMPLE = Path(__file__).parents[2] / "docs/examples/train_on_release.py"


@pytest.mark.long
def test_a_schedule_refreshes_and_announces_only_what_is_new(project, hub):
    hub.commit("acme/web", {"0.jsonl": jsonl(text_rows(200))})
    project.blend({"hf_dataset": "acme/web", "files": "*.jsonl"}, name="nano", schedule="@once")
    project.cuvee("lock", "mix.yaml")
    pinned = project.build().result.release
    hub.commit("acme/web", {"1.jsonl": jsonl(text_rows(200, seed=1))})
    home = project.write("airflow/cuvee.lock", "").parent
    (home / "dags").mkdir()
    shutil.copy(EXAMPLE, home / "dags")

    with embedded_airflow(home, project.folder, store=str(project.store)) as server:
        api = server.api

        def runs(dag):
            return (api.get(f"dags/{dag}/dagRuns") or {}).get("dag_runs")

        wait_until(lambda: api.get("dags/cuvee_nano") and api.get("dags/train_on_nano"), "the DAGs")
        api.request("PATCH", "dags/cuvee_nano", json={"is_paused": False})
        (run,) = wait_until(lambda: runs("cuvee_nano"), "the scheduled run")
        assert run["run_type"] == "scheduled"
        fresh = follow(server, f"dags/cuvee_nano/dagRuns/{run['dag_run_id']}")
        assert (fresh.latest, fresh.parts.built, fresh.parts.reused) == ("moved", 1, 1)
        assert fresh.release != pinned

        (training,) = wait_until(lambda: runs("train_on_nano"), "the downstream run")
        path = f"dags/train_on_nano/dagRuns/{training['dag_run_id']}"
        xcom = f"{path}/taskInstances/start_training/xcomEntries/return_value"
        command = wait_until(lambda: api.get(xcom), "the downstream task")["value"]
        assert command == f"train --release nano@{fresh.release} --data {fresh.data_blend}"

        run = trigger(server, "nano", {"refresh": True})
        assert follow(server, run).latest == "unchanged"
        assert {t["task_id"]: t["state"] for t in task_instances(server, run)}[
            "announce"
        ] == "skipped"
        assert api.get("assets/events")["total_entries"] == 1

        hub.commit("acme/web", {"0.jsonl": None})
        with pytest.raises(CuveeError, match="shrank"):
            follow(server, trigger(server, "nano", {"refresh": True}))
        accepted = follow(server, trigger(server, "nano", {"refresh": True, "accept_drift": True}))
        events = api.get("assets/events", order_by="timestamp")["asset_events"]
        assert [event["extra"]["release"] for event in events] == [fresh.release, accepted.release]
