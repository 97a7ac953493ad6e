"""A blend's `resources`."""

from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from cuvee.core.units import MIB
from cuvee.spec.fields import Name, Positive, Section, Size


def _enough_memory(size: int) -> int:
    if size < 256 * MIB:
        raise ValueError("should be 256MiB or more, written with its unit, such as 12GiB")
    return size


class StepResources(Section):
    cpus: Annotated[Positive, Field(ge=0.001, le=1024)] | None = None
    memory: Annotated[Size, AfterValidator(_enough_memory)] | None = None
    queue: Name | None = None
    concurrency: Annotated[int, Field(gt=0, le=1024)] | None = None


class Resources(Section):
    """Where and how widely each step runs. Nothing here changes a release."""

    resolve: StepResources = StepResources()
    plan: StepResources = StepResources()
    download: StepResources = StepResources()
    process: StepResources = StepResources()
    select: StepResources = StepResources()
    assemble: StepResources = StepResources()
    # pydantic has a method of that name.
    validation: StepResources = Field(StepResources(), alias="validate")
    publish: StepResources = StepResources()

    model_config = ConfigDict(serialize_by_alias=True)

    def of(self, step: str) -> StepResources:
        found: StepResources = getattr(self, "validation" if step.startswith("validate") else step)
        return found
