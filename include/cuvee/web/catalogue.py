"""The pages of blends and their releases."""

from dataclasses import dataclass

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, HTTPException, Response

from cuvee.core.errors import CuveeError
from cuvee.core.threads import read_ahead
from cuvee.outputs.published import Release
from cuvee.releases.catalog import RELEASE_ID, latest_release
from cuvee.releases.diff import diff
from cuvee.releases.failures import failure_report, failures, standing_failure
from cuvee.releases.history import history
from cuvee.releases.pointer import read_latest
from cuvee.releases.promote import promote as promote_release
from cuvee.releases.report import report_of
from cuvee.runners.airflow import discovery
from cuvee.spec.findings import QualityReport
from cuvee.store import keys
from cuvee.web import access, runs
from cuvee.web.access import Visit, VisitDep
from cuvee.web.responses import page, redirect

router = APIRouter()


@dataclass
class Overview:
    visit: Visit
    paused: bool | None
    last_run: runs.RunState | None
    latest: Release | None = None
    quality: QualityReport | None = None
    failure: str | None = None
    problem: str | None = None


@router.get("/")
def all_blends(user: GetUserDep) -> Response:
    found = access.found_blends()
    visits = [Visit(user, one) for one in found.blends if access.may(user, "read", one.blend.name)]
    overviews = [
        Overview(visit, runs.is_paused(visit.name), next(iter(_runs(visit, 1)), None))
        for visit in visits
    ]
    return page(
        "blends.html",
        blends=list(read_ahead(_with_latest, overviews)),
        errors=found.errors if access.may_see_errors(user) else [],
    )


def _with_latest(overview: Overview) -> Overview:
    try:
        store, name = overview.visit.store, overview.visit.name
        overview.latest = latest_release(store, name)
        overview.quality = overview.latest.quality() if overview.latest else None
        overview.failure = standing_failure(store, name)
    except CuveeError as error:
        # One store that is down must not hide the other blends.
        overview.problem = error.message
    return overview


def _runs(visit: Visit, count: int) -> list[runs.RunState]:
    return runs.recent_runs(visit.name, count) if visit.may("see runs of") else []


@router.get("/dags/{dag_id}")
def tab_of_dag(dag_id: str, user: GetUserDep) -> Response:
    for file in access.found_blends().blends:
        name = file.blend.name
        if discovery.dag_id(name) == dag_id and access.may(user, "read", name):
            return redirect(f"/blends/{name}")
    raise HTTPException(404, "This DAG does not build a blend.")


@router.get("/blends/{blend}")
def blend_history(visit: VisitDep) -> Response:
    store = visit.store
    return page(
        "history.html",
        visit=visit,
        entries=history(store, visit.name) if store.children(keys.releases(visit.name)) else [],
        failures=failures(store, visit.name),
        runs=_runs(visit, 5),
    )


@router.get("/blends/{blend}/releases/{release}")
def release_page(visit: VisitDep, release: str) -> Response:
    found, (latest, _) = visit.release(release), read_latest(visit.store, visit.name)
    return page(
        "release.html", visit=visit, report=report_of(found), latest=latest and latest.release
    )


@router.get("/blends/{blend}/failures/{release}")
def failure_page(visit: VisitDep, release: str) -> Response:
    if not RELEASE_ID.fullmatch(release):
        raise HTTPException(404, "There is no such report.")
    return page(
        "failure.html", visit=visit, report=failure_report(visit.store, visit.name, release)
    )


@router.get("/blends/{blend}/compare")
def comparison(visit: VisitDep, before: str, after: str) -> Response:
    found = diff(visit.release(before), visit.release(after))
    return page("comparison.html", visit=visit, diff=found, before=before, after=after)


@router.post("/blends/{blend}/releases/{release}/promote")
def promote(visit: VisitDep, release: str) -> Response:
    visit.require("edit")
    previous = promote_release(visit.release(release), visit.user.get_name())
    details = {"release": release, "previous": previous}
    runs.audit(visit.name, visit.user.get_name(), "cuvee_promote", details)
    return redirect(f"/blends/{visit.name}")
