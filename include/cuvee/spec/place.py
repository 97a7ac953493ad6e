"""Where a source or an evaluation set lies."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from cuvee.spec.fields import DataLocation, HubId, Section, Text, as_list, slug

LOCATION_KEYS = {"hf_dataset", "revision", "config", "split", "files", "path"}


class Place(Section):
    name: Text = ""
    hf_dataset: HubId | None = None
    revision: Text | None = None
    config: Text | None = None
    split: Text | None = None
    files: Annotated[tuple[Text, ...], BeforeValidator(as_list), Field(min_length=1)] = ()
    path: Annotated[tuple[DataLocation, ...], BeforeValidator(as_list), Field(min_length=1)] = ()

    @model_validator(mode="after")
    def _one_location(self) -> Self:
        if bool(self.hf_dataset) == bool(self.path):
            raise ValueError("needs exactly one of `hf_dataset` and `path`")
        for key in ("revision", "config", "split", "files"):
            if self.path and getattr(self, key):
                raise ValueError(f"has `{key}`, which goes with `hf_dataset`, not `path`")
        if self.files and (self.config or self.split):
            raise ValueError("picks its data by `files` or by `config` and `split`, not both")
        return self

    @property
    def location(self) -> dict[str, Any]:
        """The keys that decide which files the source has."""
        return self.model_dump(mode="json", include=LOCATION_KEYS, exclude_defaults=True)


def name_from_location(source: Place) -> str:
    if source.hf_dataset is None:
        return _stem(source.path[0]) or "source"
    words = [source.hf_dataset.rpartition("/")[2], source.config, source.split]
    words += [_stem(file) for file in source.files[:1]]
    return slug("-".join(word for word in words if word and word not in ("default", "train")))


def _stem(pattern: str) -> str:
    literal = [part for part in PurePosixPath(pattern).parts if not re.search(r"[*?\[]", part)]
    return slug(literal[-1].partition(".")[0]) if literal else ""
