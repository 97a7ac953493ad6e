"""Draws a blend's DAG. Parsing reads the blend file and nothing else."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Asset, TaskGroup, TriggerRule, task
from airflow.sdk.exceptions import AirflowSkipException

from cuvee.config.blend_file import BlendFile
from cuvee.runners.airflow import form
from cuvee.runners.airflow.discovery import dag_id, find_blends
from cuvee.runners.airflow.placement import task_options
from cuvee.runners.airflow.tasks import run_stage
from cuvee.spec.blend import Blend, Source
from cuvee.spec.fields import slug

_RETRIES = {
    "retries": 3,
    "retry_delay": timedelta(seconds=20),
    "retry_exponential_backoff": 2.0,
    "max_retry_delay": timedelta(minutes=10),
}
# Mapping over nothing skips a task. A source with nothing to fetch or make does, and the run must
# go on.
_AFTER_MAPPED = TriggerRule.NONE_FAILED


_ANNOUNCED = ("blend", "release", "data_blend", "manifest", "store")


def release_asset(blend: str) -> Asset:
    """Gets an event whenever a run makes a release the blend's latest."""
    return Asset(dag_id(blend))


def blend_dags(place: Path) -> dict[str, DAG]:
    return {dag_id(file.blend.name): blend_dag(file) for file in find_blends(place).blends}


def blend_dag(file: BlendFile) -> DAG:
    blend = file.blend
    with DAG(
        dag_id(blend.name),
        dag_display_name=blend.name,
        description=f"Builds {file.path.name}",
        schedule=blend.schedule,
        start_date=datetime(2025, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=3,
        # Airflow's default of 16 would idle a cluster; `resources` and pools set the limits.
        max_active_tasks=1024,
        # A paused DAG queues a triggered run for ever; a schedule waits to be switched on.
        is_paused_upon_creation=blend.schedule is not None,
        default_args={"owner": "cuvee", **_RETRIES},
        params=form.fields(blend),
        tags={"cuvee"},
    ) as dag:
        # Users' text reaches tasks by closure: Airflow would render it as a template in arguments.
        @task(multiple_outputs=False, **task_options(blend.resources.resolve))
        def resolve(dag_run: Any = None) -> Any:
            return run_stage("resolve", lambda: form.request(file, dag_run), None, blend)

        task_ref = resolve()
        selected = _stage_task(blend, "select", trigger_rule=_AFTER_MAPPED)(task_ref)
        for index, source in enumerate(blend.sources):
            name = f"{index:02d}_{slug(source.name)}"
            with TaskGroup(name, group_display_name=source.name):
                batches = _stage_task(blend, "plan", source)(task_ref)
                to_fetch = task(**task_options(blend.resources.plan))(pick_downloads)(batches)
                downloaded = _stage_task(blend, "download", source).expand(task_ref=to_fetch)
                process = _stage_task(blend, "process", source, trigger_rule=_AFTER_MAPPED)
                processed = process.expand(task_ref=batches)
                downloaded >> processed >> selected
                # So that a failed plan counts as a failure, whatever becomes of the mapped tasks.
                batches >> selected
        assembled = _stage_task(blend, "assemble").expand(task_ref=selected)
        with TaskGroup("validate"):
            checked = _stage_task(blend, "validate_structure", task_id="structure").expand(
                task_ref=selected
            )
            approved = _stage_task(blend, "validate_expectations", task_id="expectations")(task_ref)
        assembled >> checked >> approved
        asset = release_asset(blend.name)

        @task(outlets=[asset], **task_options(blend.resources.publish))
        def announce(result: dict[str, Any], outlet_events: Any = None) -> None:
            if result["latest"] != "moved":
                raise AirflowSkipException(f"no new latest release: {result['latest']}")
            outlet_events[asset].extra = {key: result[key] for key in _ANNOUNCED}

        announce(_stage_task(blend, "publish")(approved))
    return dag


def pick_downloads(batches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A task of its own, because Airflow maps only over the whole of what a task returns."""
    return [batch for batch in batches if batch.get("has_downloads")]


def _stage_task(blend: Blend, stage: str, source: Source | None = None, **options: Any) -> Any:
    resources = blend.resources.of(stage)

    def run(task_ref: dict[str, Any]) -> Any:
        return run_stage(stage, lambda: task_ref, source.name if source else None, blend)

    # A plan downloads too, to learn how many tokens a source's bytes hold.
    uses_hub = bool(source and source.hf_dataset) and stage in ("plan", "download")
    options = {"task_id": stage, **task_options(resources, uses_hub), **options}
    return task(multiple_outputs=False, **options)(run)
