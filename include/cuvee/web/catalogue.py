"""The pages of blends and their releases."""

from dataclasses import dataclass

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, HTTPException, Response

from cuvee.core.errors import CuveeError
from cuvee.core.threads import read_ahead
from cuvee.outputs.published import Release
from cuvee.releases.catalog import latest_release
from cuvee.releases.diff import diff
from cuvee.releases.failures import failure_report, failures, standing_failure
from cuvee.releases.history import history
from cuvee.releases.pointer import read_latest
from cuvee.releases.promote import promote as promote_release
from cuvee.releases.report import report_of
from cuvee.runners.airflow import discovery
from cuvee.spec.fields import RELEASE_ID
from cuvee.spec.findings import QualityReport
from cuvee.store import keys
from cuvee.web import access, runs
from cuvee.web.access import Visit, VisitDep
from cuvee.web.responses import page, redirect

router = APIRouter()


@dataclass
class Overview:
    """One blend's row on the front page. The fields with defaults come from its store."""

    visit: Visit
    paused: bool | None
    last_run: runs.DagRunSummary | None
    latest: Release | None = None
    quality: QualityReport | None = None
    failure: str | None = None
    problem: str | None = None


@router.get("/")
def all_blends(user: GetUserDep) -> Response:
    """The front page: each blend that the user may read, with its latest release and last run."""
    found = access.found_blends()
    visits = [Visit(user, one) for one in found.blends if access.may(user, "read", one.blend.name)]
    overviews = []
    for visit in visits:
        recent = _runs(visit, 1)
        last_run = recent[0] if recent else None
        overviews.append(Overview(visit, paused=runs.is_paused(visit.name), last_run=last_run))
    return page(
        "blends.html",
        blends=list(read_ahead(_with_latest, overviews)),
        errors=found.errors if access.may_see_errors(user) else [],
    )


def _with_latest(overview: Overview) -> Overview:
    """Fill in what the blend's store knows, or the reason that it cannot be read."""
    try:
        store, name = overview.visit.store, overview.visit.name
        overview.latest = latest_release(store, name)
        overview.quality = overview.latest.quality() if overview.latest else None
        overview.failure = standing_failure(store, name)
    except CuveeError as error:
        # One store that is down must not hide the other blends.
        overview.problem = error.message
    return overview


def _runs(visit: Visit, count: int) -> list[runs.DagRunSummary]:
    return runs.recent_runs(visit.name, count) if visit.may("see runs of") else []


@router.get("/dags/{dag_id}")
def tab_of_dag(dag_id: str, user: GetUserDep) -> Response:
    """Send the Releases tab, which knows only its DAG's id, to that blend's page."""
    for file in access.found_blends().blends:
        name = file.blend.name
        if discovery.dag_id(name) == dag_id and access.may(user, "read", name):
            return redirect(f"/blends/{name}")
    raise HTTPException(404, "This DAG does not build a blend.")


@router.get("/blends/{blend}")
def blend_history(visit: VisitDep) -> Response:
    """A blend's page: its releases, the builds that failed their checks, and its recent runs."""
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
    """A release's report, with links to its documents."""
    found = visit.release(release)
    latest, _ = read_latest(visit.store, visit.name)
    return page(
        "release.html", visit=visit, report=report_of(found), latest=latest and latest.release
    )


@router.get("/blends/{blend}/failures/{release}")
def failure_page(visit: VisitDep, release: str) -> Response:
    """The report of a build that failed its checks, and so was never published."""
    if not RELEASE_ID.fullmatch(release):
        raise HTTPException(404, "There is no such report.")
    return page(
        "failure.html", visit=visit, report=failure_report(visit.store, visit.name, release)
    )


@router.get("/blends/{blend}/compare")
def comparison(visit: VisitDep, before: str, after: str) -> Response:
    """What changed between two of a blend's releases, as `cuvee diff` finds it."""
    found = diff(visit.release(before), visit.release(after))
    return page("comparison.html", visit=visit, diff=found, before=before, after=after)


@router.post("/blends/{blend}/releases/{release}/promote")
def promote(visit: VisitDep, release: str) -> Response:
    """Make a release the latest, which is also how to roll back, and tell the audit log."""
    visit.require("edit")
    previous = promote_release(visit.release(release), visit.user.get_name())
    details = {"release": release, "previous": previous}
    runs.audit(visit.name, visit.user.get_name(), "cuvee_promote", details)
    return redirect(f"/blends/{visit.name}")
