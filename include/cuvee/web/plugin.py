"""Registers the catalogue. Every task loads this module, so it imports next to nothing."""

import base64
from typing import Any

from airflow.sdk.plugins_manager import AirflowPlugin

from cuvee.web.address import PREFIX, ROOT


class _LazyApp:
    """Stands in for the application, which is imported only when a page is first asked for."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from cuvee.web.app import app

        await app(scope, receive, send)


def _icon() -> str:
    """A wine glass, in one grey that shows on the light, the dark and the selected background."""
    glass = "M7 3h10l1 6a6 6 0 0 1-12 0zM12 15v6M8 21h8M6.3 8h11.4"
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke-width="2" '
        f'stroke="#8296b5" stroke-linecap="round"><path d="{glass}"/></svg>'
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _view(name: str, destination: str, path: str) -> dict[str, Any]:
    """An entry in Airflow's UI, at `destination`, that shows the catalogue's `path` in a frame."""
    return {
        "name": name,
        "href": ROOT + path,
        "destination": destination,
        "url_route": name.lower(),
        "nav_top_level": True,
        "icon": _icon(),
    }


class Catalogue(AirflowPlugin):
    """Mounts the catalogue in Airflow's API server, with a Blends entry and a Releases tab."""

    name = "cuvee"
    fastapi_apps = [{"app": _LazyApp(), "url_prefix": PREFIX, "name": "Cuvee"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        _view("Blends", "nav", "/"),
        _view("Releases", "dag", "/dags/{DAG_ID}"),
    ]
