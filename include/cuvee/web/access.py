"""Who may see or change a blend. A request names a blend, and never a store or a path."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import (
    AccessView,
    DagAccessEntity,
    DagDetails,
)
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from airflow.models import DagModel
from fastapi import Depends, HTTPException, Request

from cuvee.config.blend_file import BlendFile
from cuvee.outputs.published import Release, find_release
from cuvee.releases.catalog import RELEASE_ID
from cuvee.runners.airflow.connections import credentials
from cuvee.runners.airflow.discovery import Found, dag_id, find_blends
from cuvee.store import Store, open_store

_RIGHTS: dict[str, tuple[Any, DagAccessEntity | None]] = {
    "read": ("GET", None),
    "see runs of": ("GET", DagAccessEntity.RUN),
    "trigger": ("POST", DagAccessEntity.RUN),
    "edit": ("PUT", None),
}


@dataclass(frozen=True)
class Visit:
    """A user, at a blend that they may read."""

    user: Any
    file: BlendFile

    @property
    def name(self) -> str:
        return self.file.blend.name

    @property
    def store(self) -> Store:
        uri = self.file.store_uri()
        if uri.startswith("s3://"):
            from cuvee.store.s3_client import use_settings

            use_settings(credentials())
        return open_store(uri)

    def may(self, right: str) -> bool:
        return may(self.user, right, self.name)

    def require(self, right: str) -> None:
        _require(self.user, right, self.name)

    def release(self, release: str) -> Release:
        found = RELEASE_ID.fullmatch(release) and find_release(self.store, self.name, release)
        if not found:
            raise HTTPException(404, f"`{self.name}` has no such release.")
        return found


def may(user: Any, right: str, blend: str) -> bool:
    method, entity = _RIGHTS[right]
    details = DagDetails(id=dag_id(blend), team_name=DagModel.get_team_name(dag_id(blend)))
    return get_auth_manager().is_authorized_dag(
        method=method, access_entity=entity, details=details, user=user
    )


def may_see_errors(user: Any) -> bool:
    """A broken file has no DAG to ask about, so this takes the right to read them all."""
    manager = get_auth_manager()
    return manager.is_authorized_dag(method="GET", user=user) and manager.is_authorized_view(
        access_view=AccessView.IMPORT_ERRORS, user=user
    )


def _require(user: Any, right: str, blend: str) -> None:
    if not may(user, right, blend):
        raise HTTPException(403, f"You may not {right} the DAG of this blend.")


def blends_folder() -> Path:
    beside_dags = Path(conf.get("core", "dags_folder")).parent / "include" / "blends"
    return Path(os.environ.get("CUVEE_BLENDS") or beside_dags)


def found_blends() -> Found:
    place = blends_folder()
    files = (path for path in (place, *place.glob("*")) if path.is_file())
    return _parsed(place, tuple((path, path.stat().st_ctime_ns) for path in files))


@lru_cache(maxsize=1)
def _parsed(place: Path, stamps: object) -> Found:
    return find_blends(place)


def _visit(blend: str, user: GetUserDep) -> Visit:
    # Before looking, so that a refusal says nothing of which blends exist.
    _require(user, "read", blend)
    for file in found_blends().blends:
        if file.blend.name == blend:
            return Visit(user, file)
    raise HTTPException(404, "There is no such blend, or its file has an error.")


VisitDep = Annotated[Visit, Depends(_visit)]


def require_own_form(request: Request) -> None:
    """The login is a cookie, which a browser would also send with another site's form."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    hosts = (request.headers.get("host"), urlsplit(conf.get("api", "base_url", fallback="")).netloc)
    is_own = (
        site == "same-origin"
        if site
        else origin is None or urlsplit(origin).netloc in filter(None, hosts)
    )
    if request.method == "POST" and not is_own:
        raise HTTPException(403, "This form was sent from another site.")
