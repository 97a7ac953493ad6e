"""The catalogue's application. Every route needs Airflow's login."""

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cuvee.core.errors import CuveeError
from cuvee.store import MissingKeyError
from cuvee.web import catalogue, documents, experiments
from cuvee.web.access import require_own_form
from cuvee.web.responses import page

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user), Depends(require_own_form)])
for module in (catalogue, documents, experiments):
    app.include_router(module.router)


@app.api_route("/{path:path}", methods=["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"])
def elsewhere(path: str) -> Response:
    """Answer any other address with a 404. As a route, it asks for the login first."""
    raise HTTPException(404, "There is no such page.")


@app.exception_handler(HTTPException)
def refused(request: Request, error: HTTPException) -> Response:
    """Show a refusal or a missing page as a page, where FastAPI would send JSON."""
    hint = "Sign in to Airflow, and load this page again." if error.status_code == 401 else ""
    return page("problem.html", error.status_code, message=error.detail, hint=hint)


@app.exception_handler(RequestValidationError)
def malformed(request: Request, error: RequestValidationError) -> Response:
    """Name the first parameter of the address that is missing or of the wrong type."""
    first = error.errors()[0]
    return page("problem.html", 400, message=f"`{first['loc'][-1]}`: {first['msg']}", hint="")


@app.exception_handler(CuveeError)
def failed(request: Request, error: CuveeError) -> Response:
    """Show a Cuvee error with its hint. Unless a file is missing, the store is taken to be down."""
    status = 404 if isinstance(error, MissingKeyError) else 502
    return page("problem.html", status, message=error.message, hint=error.hint)
