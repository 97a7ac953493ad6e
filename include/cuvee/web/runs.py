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
class RunState:
    id: str
    state: str
    started: datetime
    label: str


@dataclass(frozen=True)
class RunDetails:
    run: RunState
    tasks: Counter[str]
    running: list[str]
    result: dict[str, Any] | None
    failure: dict[str, Any] | None


def is_paused(blend: str) -> bool | None:
    """None until Airflow has parsed the blend."""
    with create_session() as session:
        dag = session.get(DagModel, dag_id(blend))
        return None if dag is None or dag.is_stale else bool(dag.is_paused)


def recent_runs(blend: str, count: int, run: str | None = None) -> list[RunState]:
    query = select(DagRun).where(DagRun.dag_id == dag_id(blend)).order_by(DagRun.id.desc())
    with create_session() as session:
        found = session.scalars((query.where(DagRun.run_id == run) if run else query).limit(count))
        return [_state(one) for one in found]


def _state(run: DagRun) -> RunState:
    # A scheduled run may be dated days before it began.
    started, label = run.start_date or run.run_after, (run.conf or {}).get("label")
    return RunState(run.run_id, str(run.state), started, label or "")


def run_details(blend: str, run: RunState) -> RunDetails:
    with create_session() as session:
        tasks = session.execute(
            select(TaskInstance.task_id, TaskInstance.state).where(
                TaskInstance.dag_id == dag_id(blend), TaskInstance.run_id == run.id
            )
        ).all()

        def note(*conditions: Any) -> Any:
            own = (XComModel.dag_id == dag_id(blend), XComModel.run_id == run.id)
            newest = (
                select(XComModel.value)
                .where(*own, *conditions)
                .order_by(XComModel.timestamp.desc())
            )
            value = session.scalars(newest).first()
            return json.loads(value) if isinstance(value, str) else value

        return RunDetails(
            run,
            Counter(str(state) for _, state in tasks),
            sorted({name for name, state in tasks if state == "running"}),
            note(XComModel.task_id == "publish", XComModel.key == "return_value"),
            note(XComModel.key == "failure") if run.state == "failed" else None,
        )


def start_run(blend: str, user: str, conf: dict[str, Any]) -> str:
    run = f"catalogue_{uuid.uuid4().hex[:12]}"
    by = DagRunTriggeredByType.UI
    trigger_dag(dag_id(blend), triggered_by=by, triggering_user_name=user, run_id=run, conf=conf)
    audit(blend, user, "cuvee_trigger", conf | {"run": run})
    return run


def audit(blend: str, user: str, event: str, details: dict[str, Any]) -> None:
    """An entry in Airflow's audit log, as its own buttons leave."""
    with create_session() as session:
        session.add(Log(event=event, owner=user, dag_id=dag_id(blend), extra=json.dumps(details)))
