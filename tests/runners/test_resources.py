import pytest
from msgspec import to_builtins

from cuvee.config.blend_file import load_blend
from cuvee.core.errors import BlendError
from cuvee.runners.pool import available_cpus
from cuvee.runners.subprocesses import StageRequest, run_in_subprocess
from cuvee.spec.requests import Request
from cuvee.stages.plan import plan
from cuvee.stages.resolve import resolve
from tests.support.data import text_rows

RESOURCES = {
    "process": {"cpus": 8, "memory": "12GiB"},
    "validate": {"queue": "q", "concurrency": 2},
}


def test_resources_do_not_change_the_release(project):
    plain = project.build_file(text_rows(20))
    sized = project.build_file(text_rows(20), blend={"resources": RESOURCES})
    assert sized.identity() == plain.identity()
    assert load_blend(project.path).blend.resources.of("validate_structure").queue == "q"


@pytest.mark.parametrize(
    ("resources", "problem"),
    [
        ({"proces": {"cpus": 1}}, "did you mean `process`"),
        ({"process": {"memory": 12}}, "written with its unit"),
        ({"process": {"cpus": 0}}, "process.cpus"),
    ],
)
def test_mistaken_resources_are_explained(project, resources, problem):
    with pytest.raises(BlendError, match=problem):
        load_blend(project.blend("data.jsonl", resources=resources))


def test_what_other_workers_cannot_see_is_refused(project):
    project.write("data/a.jsonl", text_rows(20))
    project.blend("data")
    store, data = str(project.store), str(project.folder / "data")
    for shared, subject in (([data], "the store"), ([store], "source `data`")):
        with pytest.raises(BlendError, match=f"{subject} is at .* other workers cannot see"):
            project.build(shared_folders=shared)
    assert not project.store.exists()
    assert project.build(shared_folders=[store, data]).result.latest == "moved"


@pytest.mark.parametrize(
    ("cpus", "variable", "most"), [(1.5, "2", 1), (None, "1", 1), (64, "1", 64)]
)
def test_a_task_uses_the_cpus_that_it_was_given(project, cpus, variable, most):
    project.write("data.jsonl", text_rows(20))
    (batch,) = plan(
        resolve(Request(blend=str(project.blend("data.jsonl")), store=str(project.store)))
    )
    lines = []
    request = StageRequest("download", to_builtins(batch), "data", cpus)
    assert run_in_subprocess(request, {"CUVEE_WORKERS": variable}, lines.append).failure is None
    assert lines[0].startswith(f"using {min(most, available_cpus())} process")
