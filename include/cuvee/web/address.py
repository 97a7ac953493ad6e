"""Where the catalogue is served, for the plugin that mounts it and the pages that link to it."""

from urllib.parse import urlsplit

from airflow.sdk.configuration import conf

PREFIX = "/cuvee"
# Airflow may itself be served below a path.
ROOT = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + PREFIX
