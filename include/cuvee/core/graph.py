"""The stages of a build, declared once.

    resolve -> plan -> download -> process -> select -> assemble -> validate -> publish

The local runner, the Airflow DAG and its tasks, a blend's `resources` and the progress bars all
read `STAGES`. A new stage is a module in `cuvee.stages` and an entry here. Functions are named
rather than imported, so that loading a blend or parsing a DAG pays for none of their libraries.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


def _every_blend(blend: Any) -> bool:
    return True


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One box of the pipeline. It follows the entry before it in `STAGES` that the blend uses."""

    name: str
    """Its key in `resources` and in a result's `stages`, and the label of its progress bar."""
    function: str
    """As `module:attribute`. It takes a `TaskRef`, except that `resolve` takes the `Request`."""
    task: str = ""
    """Tells apart the entries of a stage that has several, which must be adjacent."""
    input_from: str = "resolve"
    """The key of the earlier entry that returns this one's task ref, or its list of batches."""
    mapped: bool = False
    """Whether the function is called for each batch, and returns jobs for a pool of workers."""
    only_batches_with: str = ""
    """A flag of `TaskRef`, such as `has_downloads`. Batches that lack it have no jobs, and
    the DAG saves starting a task for them."""
    always_returns_batches: bool = False
    """Whether the stages that are mapped over its result are sure to have a batch."""
    per_source: bool = False
    """Whether each source has its own task. These stages come first, straight after `resolve`."""
    uses_hub: bool = False
    """Whether it downloads from the Hub, and so belongs in the Airflow pool that limits that."""
    used_by: Callable[[Any], bool] = _every_blend
    """Given a `Blend`, whether its builds have this stage."""

    @property
    def key(self) -> str:
        """What identifies the entry, such as `select` or `validate_structure`."""
        if self.task:
            return f"{self.name}_{self.task}"
        return self.name

    @property
    def may_be_skipped(self) -> bool:
        """Whether it may find itself mapped over nothing, as when every part is cached."""
        if not self.mapped:
            return False
        if self.only_batches_with:
            return True
        return not find_stage(self.input_from).always_returns_batches

    def load(self) -> Callable[..., Any]:
        """Import the stage's module, and return its function."""
        function: Callable[..., Any] = resolve_name(self.function)
        return function


STAGES = [
    Stage(name="resolve", function="cuvee.stages.resolve:resolve", input_from=""),
    # It uses the Hub because it reads a little of a source, to learn how many tokens a byte holds.
    Stage(name="plan", function="cuvee.stages.plan:plan", per_source=True, uses_hub=True),
    Stage(
        name="download",
        function="cuvee.stages.download:download",
        input_from="plan",
        mapped=True,
        only_batches_with="has_downloads",
        per_source=True,
        uses_hub=True,
    ),
    Stage(
        name="process",
        function="cuvee.stages.process:process",
        input_from="plan",
        mapped=True,
        per_source=True,
    ),
    Stage(name="select", function="cuvee.stages.select:select", always_returns_batches=True),
    Stage(
        name="assemble",
        function="cuvee.stages.assemble:assemble",
        input_from="select",
        mapped=True,
    ),
    Stage(
        name="validate",
        task="structure",
        function="cuvee.stages.validate:validate_structure",
        input_from="select",
        mapped=True,
    ),
    Stage(name="validate", task="expectations", function="cuvee.stages.validate:validate"),
    Stage(
        name="publish",
        function="cuvee.stages.publish:publish",
        input_from="validate_expectations",
    ),
]


def stages_of(blend: Any) -> list[Stage]:
    """The entries that a build of this blend runs, in order."""
    return [stage for stage in STAGES if stage.used_by(blend)]


def stage_names() -> list[str]:
    """The name of every stage that any blend can have, in order and once each."""
    return list(dict.fromkeys(stage.name for stage in STAGES))


def find_stage(key: str) -> Stage:
    """The entry with this `Stage.key`. Raises `KeyError` if there is none."""
    return {stage.key: stage for stage in STAGES}[key]
