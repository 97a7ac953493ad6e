"""`cuvee build`, `run` and `up`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cuvee.cli.context import opened, user_name
from cuvee.cli.options import AcceptDrift, AsJson, BlendPath, Locked, Refresh, StoreUri, Workers
from cuvee.core.units import counted
from cuvee.terminal.output import note, say, say_json, warn

if TYPE_CHECKING:
    from cuvee.spec.requests import Result

_LATEST = {
    "moved": "It is now the latest.",
    "unchanged": "It was already the latest: nothing changed.",
    "experiment": "It is an experiment, so the latest is unchanged.",
    "rolled_back": "Someone rolled back from this release, so the latest is unchanged.",
    "lost_race": "The latest moved while this build ran, and was left there.",
}


def build(
    blend: BlendPath,
    store: StoreUri = None,
    workers: Workers = None,
    locked: Locked = False,
    refresh: Refresh = False,
    accept_drift: AcceptDrift = False,
    as_json: AsJson = False,
) -> None:
    """Build and publish a blend on this machine."""
    from cuvee.runners import local
    from cuvee.spec.requests import Request
    from cuvee.terminal.bars import progress_display

    request = Request(
        blend=str(blend),
        store=store,
        locked=locked,
        refresh=refresh,
        accept_drift=accept_drift,
        requested_by=user_name(),
    )
    with progress_display() as watch:
        result = local.build(request, workers, watch)
    _report(result, as_json)


def run(
    blend: BlendPath,
    store: StoreUri = None,
    locked: Locked = False,
    refresh: Refresh = False,
    accept_drift: AcceptDrift = False,
    as_json: AsJson = False,
) -> None:
    """Build and publish a blend through its DAG, on a temporary Airflow."""
    import shutil
    import tempfile

    from cuvee.config.blend_file import check_schedule, load_blend
    from cuvee.core.errors import CuveeError
    from cuvee.runners.airflow.embedded import embedded_airflow, require_airflow
    from cuvee.runners.airflow.follow import follow, trigger
    from cuvee.terminal.bars import progress_display

    def show_task(task: str, state: str) -> None:
        if state in ("success", "failed", "up_for_retry"):
            note(f"{task}: {state.replace('_', ' ')}")

    file = load_blend(blend)
    require_airflow()
    check_schedule(file)
    home, keep_home = Path(tempfile.mkdtemp(prefix="cuvee-airflow-")), False
    note("starting Airflow")
    try:
        with (
            embedded_airflow(
                home, file.path, store=file.store_uri(store), schedules=False
            ) as server,
            progress_display() as watch,
        ):
            dag_run = trigger(
                server,
                file.blend.name,
                {"locked": locked, "refresh": refresh, "accept_drift": accept_drift},
            )
            result = follow(server, dag_run, watch, show_task)
    except CuveeError as error:
        keep_home = str(home) in error.hint
        raise
    finally:
        if not keep_home:
            shutil.rmtree(home, ignore_errors=True)
    _report(result, as_json)


def up(
    port: Annotated[int, Option(min=0, max=65535, help="The port, on 127.0.0.1.")] = 8080,
    home: Annotated[Path, Option(help="Where Airflow keeps its state.")] = Path(".cuvee"),
    blends: Annotated[
        Path | None,
        Option(
            envvar="CUVEE_BLENDS",
            help="A folder of blends, or one file. Default: include/blends, or else here.",
        ),
    ] = None,
    store: StoreUri = None,
) -> None:
    """Serve Airflow's UI on loopback, with a DAG for each blend, until Ctrl-C."""
    import time
    from contextlib import suppress

    from cuvee.config.blend_file import absolute
    from cuvee.core.errors import abbreviate
    from cuvee.runners.airflow.discovery import find_blends
    from cuvee.runners.airflow.embedded import USER, embedded_airflow, require_airflow

    require_airflow()
    blends = blends or next(
        folder for folder in (Path("include/blends"), Path()) if folder.is_dir()
    )
    found = find_blends(blends)
    if not blends.exists():
        raise found.errors[0]
    warn(error.message for error in found.errors)
    names = abbreviate([file.blend.name for file in found.blends] or ["no blend"])
    note(f"starting Airflow with {names}, from {blends.absolute()}")
    with (
        suppress(KeyboardInterrupt),
        embedded_airflow(home, blends, port, store and absolute(store)) as server,
    ):
        say(f"Airflow is at {server.url} with the catalogue under Blends")
        say(f"Sign in as {USER}; the password is in {server.password_file}")
        while True:
            server.check_alive()
            time.sleep(1)


def _report(result: Result, as_json: bool) -> None:
    from cuvee.cli.summary import say_release, with_engine

    warn(result.warnings)
    if as_json:
        if result.latest != "moved":
            note(_LATEST[result.latest])
        say_json(result)
        return
    work = f"{counted(result.parts.built, 'part')} built and {result.parts.reused:,} reused"
    release = opened(f"{result.blend}@{result.release}", result.store)
    say_release(release, [f"{work}{with_engine(result.engine)}. {_LATEST[result.latest]}"])


COMMANDS = (build, run, up)
