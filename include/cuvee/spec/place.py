"""Where a source or an evaluation set lies, and the table of the kinds of location."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cuvee.core.kinds import Kinds
from cuvee.spec.fields import DataLocation, HubId, Name, Section, Text, as_list, slug
from cuvee.spec.listing import S3Settings

LOCATION_KEYS = {"hf_dataset", "revision", "config", "split", "files", "path"}

# Each kind of `cuvee.sources.locations.Location`, by the scheme of its addresses.
LOCATIONS = Kinds(
    group="cuvee.locations",
    built_in={
        "file": "cuvee.sources.locations.disk:Disk",
        "s3": "cuvee.sources.locations.s3:S3",
        "hf": "cuvee.sources.locations.hub.location:Hub",
    },
)


def scheme_of(uri: str) -> str:
    """The name of an address's kind in `LOCATIONS`. A plain path has that of the disk."""
    scheme, separator, _ = uri.partition("://")
    return scheme if separator else "file"


def _endpoint(url: str) -> str:
    if "@" in url or "?" in url:
        raise ValueError("must not hold credentials, because blends are published")
    if not re.fullmatch(r"https?://[^/\s]+(/\S*)?", url):
        raise ValueError("should be an address such as `https://s3.amazonaws.com`")
    return url.rstrip("/")


class S3Keys(Section):
    """A source's own `s3` settings. What it leaves out is as for the store."""

    anonymous: bool = False
    endpoint_url: Annotated[Text, AfterValidator(_endpoint)] | None = None
    region: Name | None = None
    profile: Text | None = None
    connection: Text | None = None
    requester_pays: bool = False

    @model_validator(mode="after")
    def _one_identity(self) -> Self:
        given = [key for key in ("anonymous", "profile", "connection") if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"has both `{given[0]}` and `{given[1]}`; give one")
        if self.anonymous and self.requester_pays:
            raise ValueError("has `requester_pays`, which needs an account, and `anonymous`")
        return self


class Place(Section):
    name: Text = ""
    hf_dataset: HubId | None = None
    revision: Text | None = None
    config: Text | None = None
    split: Text | None = None
    files: Annotated[tuple[Text, ...], BeforeValidator(as_list), Field(min_length=1)] = ()
    path: Annotated[tuple[DataLocation, ...], BeforeValidator(as_list), Field(min_length=1)] = ()
    s3: S3Keys | None = None

    @model_validator(mode="after")
    def _one_location(self) -> Self:
        if bool(self.hf_dataset) == bool(self.path):
            raise ValueError("needs exactly one of `hf_dataset` and `path`")
        for key in ("revision", "config", "split", "files"):
            if self.path and getattr(self, key):
                raise ValueError(f"has `{key}`, which goes with `hf_dataset`, not `path`")
        if self.files and (self.config or self.split):
            raise ValueError("picks its data by `files` or by `config` and `split`, not both")
        if self.s3 and not any(scheme_of(path) == "s3" for path in self.path):
            raise ValueError("has `s3`, which needs a `path` that starts with `s3://`")
        return self

    @property
    def location(self) -> dict[str, Any]:
        """The keys that decide which files the source has."""
        location = self.model_dump(mode="json", include=LOCATION_KEYS, exclude_defaults=True)
        if self.s3 and self.s3.endpoint_url:
            location["s3"] = {"endpoint_url": self.s3.endpoint_url}
        return location

    @property
    def s3_settings(self) -> S3Settings | None:
        return S3Settings(**self.s3.model_dump()) if self.s3 else None


def name_from_location(source: Place) -> str:
    if source.hf_dataset is None:
        return _stem(source.path[0]) or "source"
    words = [source.hf_dataset.rpartition("/")[2], source.config, source.split]
    words += [_stem(file) for file in source.files[:1]]
    return slug("-".join(word for word in words if word and word not in ("default", "train")))


def _stem(pattern: str) -> str:
    literal = [part for part in PurePosixPath(pattern).parts if not re.search(r"[*?\[]", part)]
    return slug(literal[-1].partition(".")[0]) if literal else ""
