"""What Airflow's database knows of a blend's DAG, and starting a run of it."""

import json
import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow.api.common.trigger_dag import trigger_dag
from airflow.models import DagModel, DagRun, Log, TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import select

from cuvee.runners.airflow.discovery import dag_id


@dataclass(frozen=True)
class DagRunSummary:
    """One line of a list of runs. `label` is empty unless it names an experiment."""

    id: str
    state: str
    started: datetime
    label: str


@dataclass(frozen=True)
class RunDetails:
    """What a run's page shows: its tasks, and its `Result` or `Failure` as plain data."""

    run: DagRunSummary
    tasks: Counter[str]
    """How many tasks are in each state."""
    running: list[str]
    result: dict[str, Any] | None
    failure: dict[str, Any] | None


def is_paused(blend: str) -> bool | None:
    """Whether a blend's DAG is switched off, or None until Airflow has parsed the blend."""
    with create_session() as session:
        dag = session.get(DagModel, dag_id(blend))
        return None if dag is None or dag.is_stale else bool(dag.is_paused)


def recent_runs(blend: str, count: int, run: str | None = None) -> list[DagRunSummary]:
    """A blend's last `count` DAG runs, newest first, or only the one whose id is `run`."""
    query = select(DagRun).where(DagRun.dag_id == dag_id(blend))
    if run:
        query = query.where(DagRun.run_id == run)
    with create_session() as session:
        found = session.scalars(query.order_by(DagRun.id.desc()).limit(count))
        return [_summary(one) for one in found]


def _summary(run: DagRun) -> DagRunSummary:
    # A scheduled run may be dated days before it began.
    started = run.start_date or run.run_after
    label = (run.conf or {}).get("label") or ""
    return DagRunSummary(id=run.run_id, state=str(run.state), started=started, label=label)


def run_details(blend: str, run: DagRunSummary) -> RunDetails:
    """Read the states of a run's tasks, and what they left in XCom about how it ended."""
    with create_session() as session:
        tasks = session.execute(
            select(TaskInstance.task_id, TaskInstance.state).where(
                TaskInstance.dag_id == dag_id(blend), TaskInstance.run_id == run.id
            )
        ).all()

        def newest_xcom(*conditions: Any) -> Any:
            own = (XComModel.dag_id == dag_id(blend), XComModel.run_id == run.id)
            newest = (
                select(XComModel.value)
                .where(*own, *conditions)
                .order_by(XComModel.timestamp.desc())
            )
            value = session.scalars(newest).first()
            return json.loads(value) if isinstance(value, str) else value

        failure = None
        if run.state == "failed":
            failure = newest_xcom(XComModel.key == "failure")
        return RunDetails(
            run=run,
            tasks=Counter(str(state) for _, state in tasks),
            running=sorted({name for name, state in tasks if state == "running"}),
            result=newest_xcom(XComModel.task_id == "publish", XComModel.key == "return_value"),
            failure=failure,
        )


def start_run(blend: str, user: str, conf: dict[str, Any]) -> str:
    """Trigger a blend's DAG for a user, with `conf` as its form, and return the run's id."""
    run = f"catalogue_{uuid.uuid4().hex[:12]}"
    by = DagRunTriggeredByType.UI
    trigger_dag(dag_id(blend), triggered_by=by, triggering_user_name=user, run_id=run, conf=conf)
    audit(blend, user, "cuvee_trigger", conf | {"run": run})
    return run


def audit(blend: str, user: str, event: str, details: dict[str, Any]) -> None:
    """Add an entry to Airflow's audit log, as its own buttons do."""
    with create_session() as session:
        session.add(Log(event=event, owner=user, dag_id=dag_id(blend), extra=json.dumps(details)))
