"""Makes the steps of a recipe, and keeps them, because their models take long to load."""

from functools import lru_cache
from typing import Any

from cuvee.core.errors import BlendError
from cuvee.curation.plugins import TeamStep
from cuvee.curation.step import FIRST_VERSION, Step
from cuvee.spec.curation import STEPS
from cuvee.spec.recipe import PinnedStep
from cuvee.store import open_store


@lru_cache(maxsize=4)
def load_steps(store_root: str, steps: tuple[PinnedStep, ...]) -> list[Step[Any]]:
    """A source's steps, in their order."""
    store = open_store(store_root)
    return [_class_of(pinned)(pinned, store) for pinned in steps]


def _class_of(pinned: PinnedStep) -> type[Step[Any]]:
    if pinned.name not in STEPS.built_in:
        return TeamStep
    step_class: type[Step[Any]] = STEPS.load(pinned.name)
    if step_class.version != (pinned.version or FIRST_VERSION):
        message = f"step `{pinned.name}` has another version here than where the run began"
        raise BlendError(message, "install the same version of Cuvee on every worker")
    return step_class
