"""The keys of a source that only Energon's output uses. `docs/multimodal.md` describes them."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from cuvee.core.errors import suggest
from cuvee.core.plain_yaml import typed_scalars
from cuvee.spec.fields import Count, Positive, Section, Text, UnknownFieldError, as_list


@dataclass(frozen=True)
class SampleShape:
    medium: str | None
    """The field that holds a file: `image`, `audio` or `video`."""
    text: str | None
    optional: tuple[str, ...] = ()
    module: str = "megatron.energon"

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.medium, self.text, *self.optional))))


# Energon has no class for plain audio or video.
OWN_SAMPLES = "cuvee.train.samples"
SHAPES = {
    "TextSample": SampleShape(None, "text"),
    "ImageSample": SampleShape("image", None),
    "CaptioningSample": SampleShape("image", "caption"),
    "VQASample": SampleShape("image", "context", ("answers",)),
    "VidQASample": SampleShape("video", "context", ("answers",)),
    "VideoSample": SampleShape("video", "caption", ("caption",), OWN_SAMPLES),
    "AudioSample": SampleShape("audio", "caption", ("caption",), OWN_SAMPLES),
}
_SAMPLE_KEYS = ("fields", "key", "metadata", "max_pixels", "decode", "join")
BLENDING_KEYS = {"repetitions", "subset", "subflavors", "join"}


def _sample_type(name: str) -> str:
    if name not in SHAPES:
        raise ValueError(f"is unknown; {suggest(name, SHAPES, 'types')}")
    return name


def _subset(given: Any) -> Any:
    """As Energon reads it: two percentages, or two numbers of which the last may be `end`."""
    given = given.get("range") if isinstance(given, dict) and len(given) == 1 else given
    start, end = (
        map(str, given) if isinstance(given, list | tuple) and len(given) == 2 else ("", "")
    )
    if all(re.fullmatch(r"\d+(\.\d+)?%", edge) for edge in (start, end)):
        if float(start[:-1]) < float(end[:-1]) <= 100:
            return start, end
    elif start.isdecimal() and (end == "end" or (end.isdecimal() and int(start) < int(end))):
        return int(start), end if end == "end" else int(end)
    raise ValueError("should be a rising range such as `[0%, 50%]`, `[100, 200]` or `[100, end]`")


class Join(Section):
    """Makes this source the text of another source's samples."""

    to: Text
    nonmatch: Literal["skip", "error"] = "skip"


class MediaKeys(Section):
    sample_type: Annotated[str, AfterValidator(_sample_type)] | None = None
    fields: dict[Text, Text] = {}
    key: Text | None = None
    metadata: Annotated[tuple[Text, ...], BeforeValidator(as_list)] = ()
    max_pixels: Count = 50_000_000
    decode: bool = True
    repetitions: Positive | None = None
    subset: Annotated[tuple[int | str, int | str], BeforeValidator(_subset)] | None = None
    subflavors: Annotated[dict[str, Any], BeforeValidator(typed_scalars)] = {}
    join: Join | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.sample_type is None:
            for key in self.model_dump(include=set(_SAMPLE_KEYS), exclude_defaults=True):
                raise ValueError(f"has `{key}`, which needs a `sample_type`")
            return self
        for name in self.fields.keys() - set(known := SHAPES[self.sample_type].fields):
            raise UnknownFieldError(f"fields.{name}", known)
        if self.join and (self.sample_type != "TextSample" or not self.key):
            raise ValueError("has `join`, which needs `sample_type: TextSample` and a `key`")
        if self.join and (self.repetitions or self.subset or self.subflavors):
            raise ValueError("has `join`, so the source that it joins says how both are blended")
        return self

    @property
    def shape(self) -> SampleShape | None:
        return SHAPES[self.sample_type] if self.sample_type else None

    @property
    def field_columns(self) -> dict[str, str]:
        """A field that must be there, and is not mapped, comes from the column of its name."""
        shape = self.shape
        wanted = (
            [f for f in shape.fields if f in self.fields or f not in shape.optional]
            if shape
            else []
        )
        return {field: self.fields.get(field, field) for field in wanted}

    @property
    def blending(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=BLENDING_KEYS, exclude_defaults=True)
