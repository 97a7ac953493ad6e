import subprocess
import sys

import yaml

from tests.support.compose import ROOT, compose_config


def test_only_the_ui_and_s3_are_published_and_on_loopback(tmp_path):
    services = compose_config(tmp_path)["services"]
    published = {
        name: [(port["host_ip"], port["target"]) for port in service["ports"]]
        for name, service in services.items()
        if "ports" in service
    }
    assert published == {"api-server": [("127.0.0.1", 8080)], "seaweedfs": [("127.0.0.1", 8333)]}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["init"]


def test_there_is_no_default_secret(tmp_path):
    compose_config(tmp_path)
    path = tmp_path / ".env"
    lines = path.read_text().splitlines()
    assert path.stat().st_mode & 0o077 == 0
    again = subprocess.run(
        [sys.executable, ROOT / "deploy/write_secrets.py", path], capture_output=True
    )
    assert (again.returncode, path.read_text().splitlines()) == (1, lines)
    for left_out in lines:
        path.write_text("\n".join(line for line in lines if line != left_out))
        command = ["docker-compose", "--env-file", path, "config"]
        refused = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert f"{left_out.partition('=')[0]} is missing a value" in refused.stderr


def test_a_busy_cluster_neither_fails_queued_tasks_nor_stops_at_128(tmp_path):
    scheduler = compose_config(tmp_path)["services"]["scheduler"]["environment"]
    chart = yaml.safe_load((ROOT / "deploy/kubernetes/values.yaml").read_text())["config"]
    from_chart = {
        f"AIRFLOW__{section}__{name}".upper(): value
        for section, options in chart.items()
        for name, value in options.items()
    }
    for settings in (scheduler, from_chart):
        assert int(settings["AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT"]) >= 24 * 3600
        slots = int(settings["AIRFLOW__CORE__DEFAULT_POOL_TASK_SLOT_COUNT"])
        assert slots >= int(settings["AIRFLOW__CORE__PARALLELISM"]) > 128


def test_a_tasks_pod_does_not_wait_for_a_database():
    pod = yaml.safe_load((ROOT / "deploy/kubernetes/pod-template.yaml").read_text())
    assert {"name": "CONNECTION_CHECK_MAX_COUNT", "value": "0"} in pod["spec"]["containers"][0][
        "env"
    ]
