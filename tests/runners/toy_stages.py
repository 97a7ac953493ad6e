"""Adds two stages to the declaration, and prints what each of its readers then does.

It is a program of its own, because a stage must be declared before `resources` is imported.
"""

import io
import json
import os
import sys
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import msgspec

from cuvee.core import graph
from cuvee.core.jobs import Job
from cuvee.core.work import Work, count_work

calls = []


def weigh(task_ref):
    def work(number, advance):
        calls.append(f"weigh {task_ref.source}.{number}")
        count_work(Work(scored_rows=5))

    return [Job(partial(work, number), 1) for number in range(2)]


def tidy(task_ref):
    calls.append("tidy")


def declare():
    def uses_them(blend):
        return blend.name == "mix"

    weighing = graph.Stage(
        name="weigh",
        function="__main__:weigh",
        input_from="plan",
        mapped=True,
        per_source=True,
        used_by=uses_them,
    )
    graph.STAGES.insert(graph.STAGES.index(graph.find_stage("process")), weighing)
    tidying = graph.Stage(name="tidy", function="__main__:tidy", used_by=uses_them)
    graph.STAGES.insert(graph.STAGES.index(graph.find_stage("dedup_lay_out")), tidying)


def draw_dags():
    from cuvee.runners.airflow.dags import blend_dags

    def described(task):
        upstream = sorted(task.upstream_task_ids)
        return [upstream, task.trigger_rule.value, task.is_mapped, task.queue]

    dags = blend_dags(Path.cwd())
    return {name: {t.task_id: described(t) for t in dag.tasks} for name, dag in dags.items()}


def build_locally(blend):
    from cuvee.runners.local import build
    from cuvee.spec.requests import Request

    calls.clear()
    result = build(Request(blend=blend, store="store"), workers=1)
    return {"calls": list(calls), **msgspec.to_builtins(result)}


def run_as_tasks():
    from cuvee.runners.subprocesses import StageRequest
    from cuvee.runners.task import perform

    calls.clear()
    run = perform(StageRequest("resolve", {"blend": "mix.yaml", "store": "store"}))
    (batch,) = perform(StageRequest("plan", msgspec.to_builtins(run), "a"))
    perform(StageRequest("weigh", msgspec.to_builtins(batch), "a", cpus=1))
    perform(StageRequest("tidy", msgspec.to_builtins(run)))
    return list(calls)


def draw_bars():
    from cuvee.runners.pool import Progress
    from cuvee.terminal.bars import progress_display

    os.environ.update(TTY_COMPATIBLE="1", FORCE_COLOR="1", TERM="xterm", COLUMNS="120")
    with redirect_stderr(io.StringIO()) as screen, progress_display() as watch:
        for stage in ("process", "weigh", "download"):
            watch(Progress(stage, size=1, done=1, tokens=0))
    return screen.getvalue()


if __name__ == "__main__":
    declare()
    found = {
        "dags": draw_dags(),
        "tasks": run_as_tasks(),
        "mix": build_locally("mix.yaml"),
        "plain": build_locally("plain.yaml"),
        "bars": draw_bars(),
    }
    Path(sys.argv[1]).write_text(json.dumps(found))
