"""Blends for a cluster to build, and ways to catch it in the middle of one."""

import json
from contextlib import suppress

import psutil

from cuvee.releases.catalog import latest_release
from cuvee.releases.verify import verify_release
from cuvee.runners.airflow.follow import task_instances
from cuvee.spec.requests import Result
from cuvee.store import open_store
from tests.support.compose import tree
from tests.support.data import jsonl, text_rows
from tests.support.project import Project, Published
from tests.support.servers import wait_until

STORE = "s3://cuvee/store"
FILES = 80


def cluster_project(folder, name, tokenizer):
    project = Project(folder, tokenizer)
    project.path = folder / f"{name}.yaml"
    return project


def long_blend(project, seed, **settings):
    """One source of many files, so that its `process` task lasts for seconds."""
    raw = open_store(f"s3://cuvee/raw/{seed}")
    for number in range(FILES):
        raw.put(f"{number:03}.jsonl", jsonl(text_rows(100, seed * 1000 + number)))
    project.blend({"name": "web", "path": f"{raw.root}/"}, **settings)


def parts_built():
    return sum(stat.key.endswith(".json") for stat in open_store(STORE).walk("parts"))


def freeze_mid_process(parts_before, candidates):
    """Stops the step that is building parts. `candidates` gives processes by name.

    Returns the name of the one that runs the step, and the step's process.
    """
    wait_until(lambda: parts_built() > parts_before, "the first part", 300, pause=0.2)
    ((name, step),) = steps_under(candidates())
    step.suspend()
    assert parts_built() < parts_before + FILES
    return name, step


def steps_under(processes):
    found = []
    for name, process in processes.items():
        for member in tree(process):
            with suppress(psutil.NoSuchProcess):
                if "cuvee.runners.task" in member.cmdline():
                    found.append((name, member))
    return found


def tasks_by_name(server, run):
    return {task["task_id"]: task for task in task_instances(server, run)}


def assert_same_as_cuvee_build(project, result, scratch, **environment):
    """In a process of its own only if that needs another environment: starting one is slow."""
    if environment:
        command = ("build", project.path, "--store", scratch / "store", "--workers", 1, "--json")
        expected = Published(Result(**json.loads(project.cuvee(*command, **environment).stdout)))
    else:
        expected = project.build(scratch / "store")
    assert Published(result).identity() == expected.identity()
    release = latest_release(open_store(STORE), result.blend)
    assert release.manifest.release == result.release
    assert verify_release(release, threads=2).problems == []
