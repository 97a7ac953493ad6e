"""An Airflow with three kinds of user, and a browser."""

import json
import shutil
from contextlib import contextmanager

import httpx2
import pytest

from cuvee.runners.airflow import embedded
from tests.support.compose import ROOT
from tests.support.servers import require

PASSWORD = "only-on-loopback"
USERS = {"admin": "admin", "viewer": "viewer", "photographer": "user"}


@contextmanager
def airflow_with_users(home, blends, store):
    home.mkdir()
    (home / "cuvee.lock").touch()
    (home / "passwords.json").write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
    environment = embedded._environment
    more = {
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, USERS.items())),
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.support.per_dag_auth.PerDagAuthManager",
        "PYTHONPATH": f"{ROOT}:{ROOT / 'include'}",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedded, "_environment", lambda *given: environment(*given) | more)
        with embedded.embedded_airflow(home, blends, store=str(store), schedules=False) as server:
            yield server


def client(server, user=None, password=PASSWORD):
    found = httpx2.Client(base_url=f"{server.url}/cuvee", trust_env=False, timeout=120)
    if user:
        login = {"username": user, "password": password}
        token = found.post(f"{server.url}/auth/token", json=login).json()["access_token"]
        found.headers["Authorization"] = f"Bearer {token}"
    return found


@contextmanager
def signed_in_browser(server, user, **options):
    from playwright.sync_api import sync_playwright

    path = require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])
        page = browser.new_page(viewport={"width": 1400, "height": 900}, **options)
        page.set_default_timeout(120_000)
        page.goto(server.url)
        page.locator("input[name=username]").fill(user)
        page.locator("input[name=password]").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Blends").wait_for()
        yield page
        browser.close()
