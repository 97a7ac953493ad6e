"""What passes between a runner and the steps. All of it is small, and none of it is secret."""

from typing import Literal

from msgspec import Struct


class Request(Struct, frozen=True, kw_only=True):
    blend: str
    """The path of the blend file."""
    store: str | None = None
    locked: bool = False
    refresh: bool = False
    accept_drift: bool = False
    target_tokens: int | str | None = None
    weights: dict[str, float] = {}
    seed: int | None = None
    label: str = ""
    """Names an experiment, and makes a run one."""
    requested_by: str = ""
    shared_folders: list[str] | None = None
    """On a cluster, the local folders that every worker mounts. None on one machine."""
    publishes: bool = True
    """False if the store is only a cache, which Megatron will never be told about."""


class TaskRef(Struct, frozen=True, omit_defaults=True):
    store: str
    run: str
    source: int = 0
    batch: int = 0
    has_downloads: bool = False
    """Whether `download` has anything to do for this batch."""


class PartCounts(Struct, frozen=True):
    built: int
    reused: int


LatestOutcome = Literal["moved", "unchanged", "experiment", "rolled_back", "lost_race"]


class Result(Struct, frozen=True):
    blend: str
    release: str
    store: str
    manifest: str
    data_blend: str
    engine: str
    parts: PartCounts
    latest: LatestOutcome
    warnings: list[str]
