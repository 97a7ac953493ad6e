"""A blend's `resources`."""

from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from cuvee.core.units import MIB
from cuvee.spec.fields import Name, Positive, Section, Size


def _enough_memory(size: int) -> int:
    if size < 256 * MIB:
        raise ValueError("should be 256MiB or more, written with its unit, such as 12GiB")
    return size


class StageResources(Section):
    cpus: Annotated[Positive, Field(ge=0.001, le=1024)] | None = None
    memory: Annotated[Size, AfterValidator(_enough_memory)] | None = None
    queue: Name | None = None
    concurrency: Annotated[int, Field(gt=0, le=1024)] | None = None


class Resources(Section):
    """Where and how widely each step runs. Nothing here changes a release."""

    resolve: StageResources = StageResources()
    plan: StageResources = StageResources()
    download: StageResources = StageResources()
    process: StageResources = StageResources()
    select: StageResources = StageResources()
    assemble: StageResources = StageResources()
    # pydantic has a method of that name.
    validation: StageResources = Field(StageResources(), alias="validate")
    publish: StageResources = StageResources()

    model_config = ConfigDict(serialize_by_alias=True)

    def of(self, stage: str) -> StageResources:
        found: StageResources = getattr(
            self, "validation" if stage.startswith("validate") else stage
        )
        return found
