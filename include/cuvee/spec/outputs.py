"""A blend's `outputs`. `docs/blends.md` says where each is described."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from cuvee.core.units import GIB, MIB
from cuvee.spec.fields import Count, Section, Size, Text, as_list

# The limit keeps a shard within the 10,000 pieces of an S3 upload.
ShardSize = Annotated[Size, Field(le=64 * GIB)]
PackFormat = Literal["parquet", "npy"]


class MegatronOutput(Section):
    shard_size: ShardSize = 4 * GIB


class JsonlOutput(Section):
    columns: Annotated[tuple[Text, ...], BeforeValidator(as_list)] = ()
    chunk_size: Count = 1


class MasksOutput(Section):
    reasoning: bool = True


class PackedOutput(Section):
    length: Annotated[Count, Field(ge=2, le=2**22)]
    format: Annotated[tuple[PackFormat, ...], BeforeValidator(as_list), Field(min_length=1)] = (
        "parquet",
    )
    truncate: bool = False
    pad_to_multiple: Count = 1

    @model_validator(mode="after")
    def _padded_sequences_fit(self) -> Self:
        if self.length % self.pad_to_multiple or self.length == self.pad_to_multiple:
            raise ValueError(
                f"has a `length` of {self.length}, which should be a multiple of "
                f"`pad_to_multiple` ({self.pad_to_multiple}), and larger than it"
            )
        return self

    @property
    def preferred_format(self) -> PackFormat:
        """For a trainer that reads both: Parquet need not be loaded whole."""
        return "parquet" if "parquet" in self.format else "npy"


class EnergonOutput(Section):
    shard_size: ShardSize = 256 * MIB


class Outputs(Section):
    megatron: MegatronOutput = MegatronOutput()
    jsonl: JsonlOutput | None = None
    masks: MasksOutput | None = None
    packed: PackedOutput | None = None
    energon: EnergonOutput | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_means_wanted(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        named: dict[str, Any] = {
            name: {} if value is None else value for name, value in given.items()
        }
        # Packs hold masks, and readers of a release find them in one place.
        return {"masks": {}, **named} if "packed" in named else named

    @model_serializer(mode="wrap")
    def _unwanted_goes_unnamed(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}

    @property
    def only_megatron(self) -> bool:
        return self.model_dump().keys() == {"megatron"}
