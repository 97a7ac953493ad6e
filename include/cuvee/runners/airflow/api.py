"""A small client for Airflow's REST API."""

import time
from typing import Any

import httpx2

from cuvee.core.errors import TransientError

_ATTEMPTS = 5


class Api:
    def __init__(self, url: str, user: str, password: str) -> None:
        # A proxy from the environment must not see the password.
        self._client = httpx2.Client(base_url=url, timeout=60, trust_env=False)
        self._login = {"username": user, "password": password}

    def is_healthy(self) -> bool:
        try:
            health = self._client.get("/api/v2/monitor/health").json()
        except (httpx2.HTTPError, ValueError):
            return False
        return all(health[part]["status"] == "healthy" for part in ("metadatabase", "scheduler"))

    def get(self, path: str, **query: Any) -> Any:
        """None for what does not exist."""
        return self.request("GET", path, params=query)

    def request(self, method: str, path: str, **options: Any) -> Any:
        problem = ""
        for attempt in range(_ATTEMPTS):
            try:
                reply = self._client.request(method, f"/api/v2/{path}", **options)
                if reply.is_success or reply.status_code == 404:
                    return reply.json() if reply.is_success else None
                problem = f"HTTP {reply.status_code} {reply.text[:300]}"
                if reply.status_code in (401, 403):
                    self._sign_in()
                elif reply.is_client_error:
                    break
            except httpx2.HTTPError as error:
                problem = str(error)
            time.sleep(attempt)
        raise TransientError(
            f"Airflow refused {method} {path}: {problem}", "see its api-server.log"
        )

    def _sign_in(self) -> None:
        token = self._client.post("/auth/token", json=self._login).raise_for_status().json()
        self._client.headers["Authorization"] = f"Bearer {token['access_token']}"
