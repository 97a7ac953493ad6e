"""Reading a source leaves the settings of the caller's process as they were."""

import csv
import io
import os
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager

import datasets
import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.utils import _headers
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, progress_bar_states
from PIL import Image

from cuvee.sources.locations.hub import client as hub_client
from cuvee.sources.media.decoding import examine
from cuvee.sources.scoped import SharedScope
from cuvee.spec.reasons import RowError
from tests.support.data import jsonl, table, text_rows

IMPORT_EVERYTHING = """
import importlib, os, pkgutil
import cuvee.sources
before = dict(os.environ)
for module in pkgutil.walk_packages(cuvee.sources.__path__, "cuvee.sources."):
    importlib.import_module(module.name)
assert dict(os.environ) == before, os.environ.keys() - before.keys()
"""


def test_importing_sets_no_environment_variable():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], env=environment, check=True)


@pytest.fixture
def talkative(hub, monkeypatch):
    """The Hub's libraries as they are by default, with all their telemetry sent to the stand-in."""
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(_headers, "detect_agent", lambda: "telltale")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    monkeypatch.setattr(datasets.config, "S3_DATASETS_BUCKET_PREFIX", f"{hub.url}/counter")
    monkeypatch.setitem(progress_bar_states, "callers.own", False)
    # Or bars are drawn only on a terminal.
    monkeypatch.setenv("TQDM_POSITION", "-1")


def hub_settings():
    return (
        constants.HF_HUB_DISABLE_TELEMETRY,
        dict(progress_bar_states),
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS,
        datasets.are_progress_bars_disabled(),
    )


@pytest.mark.usefixtures("talkative")
def test_a_hub_source_sends_no_telemetry_and_draws_no_bars(hub, project, capfd):
    # With this many files, `datasets` draws a bar.
    hub.commit("acme/web", {f"train-{n}.jsonl": jsonl(text_rows(50, n)) for n in range(20)})
    project.blend({"hf_dataset": "acme/web"})
    before = hub_settings()
    assert project.build().rows["kept"] == 1000
    assert hub_settings() == before
    assert not [seen for seen in hub.seen if "telltale" in (seen.user_agent or "")]
    assert not [seen for seen in hub.seen if seen.path.startswith("/counter")]
    assert "%|" not in capfd.readouterr().err

    # The caller's own calls are as they would have been.
    hf_hub_download("acme/web", "train-0.jsonl", repo_type="dataset")
    assert [seen for seen in hub.seen if "telltale" in (seen.user_agent or "")]
    assert "%|" in capfd.readouterr().err


@pytest.mark.usefixtures("talkative")
def test_a_call_that_fails_also_puts_the_settings_back():
    def fail():
        assert are_progress_bars_disabled()
        raise KeyError

    before = hub_settings()
    with pytest.raises(KeyError):
        hub_client.call(fail, "a test")
    assert hub_settings() == before


def test_pillows_limit_is_the_callers_own(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    file = io.BytesIO()
    Image.new("RGB", (40, 30)).save(file, "PNG")
    filters = list(warnings.filters)
    assert examine(file.getvalue(), "image", max_pixels=1200, decode=True).width == 40
    with pytest.raises(RowError, match="40 by 30"):
        examine(file.getvalue(), "image", max_pixels=1199, decode=True)
    assert Image.MAX_IMAGE_PIXELS == 10
    assert warnings.filters == filters


def test_a_long_cell_is_read_without_raising_the_callers_limit(project):
    limit = csv.field_size_limit()
    content = table([["text", "unused"], ["short", "x" * (limit + 1)]])
    assert project.build_file(content, "a.csv").texts() == ["short"]
    assert csv.field_size_limit() == limit


def test_a_change_lasts_until_the_last_thread_leaves():
    events = []

    @contextmanager
    def change():
        events.append("made")
        yield
        events.append("undone")

    scope = SharedScope(change)
    entered, may_leave = threading.Event(), threading.Event()

    def stay():
        with scope:
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=stay, daemon=True)
    with scope:
        thread.start()
        entered.wait()
    assert events == ["made"]
    may_leave.set()
    thread.join()
    assert events == ["made", "undone"]
