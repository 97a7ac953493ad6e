"""Cuvee from Python: build a blend, look at it first, and read what was published.

`cuvee` exports these names, and the command line calls them. They print nothing and exit nothing:
warnings come back with the result, a failure is a `CuveeError`, and log records go to the logger
`cuvee`. Each function imports what it needs when it is called.
"""

from __future__ import annotations

import getpass
import multiprocessing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from cuvee.api.calls import StrPath, as_library, build_lock, ignore_progress
from cuvee.api.release import Release
from cuvee.core import arguments
from cuvee.core.errors import BlendError, CuveeError, suggest

if TYPE_CHECKING:
    from cuvee.authoring.dry_run import Forecast
    from cuvee.authoring.lock import Locked
    from cuvee.authoring.preview import Preview as SourcePreview
    from cuvee.authoring.profiling.profile import Profile
    from cuvee.config.blend_file import BlendFile
    from cuvee.releases.withdraw import Withdrawal
    from cuvee.runners.pool import ProgressListener

__all__ = [
    "CuveeError",
    "Plan",
    "Preview",
    "Release",
    "build",
    "lock",
    "open_release",
    "plan",
    "preview",
    "profile",
    "withdraw",
]

BlendLike: TypeAlias = StrPath | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    """What a build of a blend would fetch, reuse and make."""

    blend: str
    sources: list[Forecast]
    warnings: list[str]
    all_tokenized: bool
    """False if some source's `estimated_tokens` are rows, because it has no tokens."""
    share_columns: tuple[str, ...] = ("requested", "achieved", "epochs")
    """Which of those, `repeat` and `share` will apply when the blend is trained on."""
    phases: tuple[str, ...] = ()
    """Their names, in order. Each source has its own part in them."""


@dataclass(frozen=True)
class Preview:
    """The first rows of a blend's sources as the model will see them, and rejected ones."""

    blend: str
    sources: list[SourcePreview]
    warnings: list[str]


def build(
    blend: BlendLike,
    *,
    store: StrPath | None = None,
    workers: int | None = None,
    locked: bool = False,
    refresh: bool = False,
    accept_drift: bool = False,
    progress: ProgressListener | None = None,
) -> Release:
    """Build a blend on this machine and publish it, reusing what the store has cached.

    Args:
        blend: A blend file, or a dict with the same keys. A dict is read as if it were the file
            `<name>.yaml` in the working directory, so its lock is `<name>.lock` there.
        store: A folder or `s3://bucket/prefix`. Otherwise CUVEE_STORE, then the blend's
            `output_dir`, then `./store`.
        workers: Processes to use. Default: every core.
        locked: Fail unless the lock covers the whole blend.
        refresh: Take the newest data, whatever the lock pins.
        accept_drift: Publish even if a source shrank or shifted.
        progress: Called now and then with the `stage`, its `size` and the bytes `done`.
    """
    with as_library():
        from cuvee.runners import local
        from cuvee.spec.requests import Request

        arguments.require_flags(locked=locked, refresh=refresh, accept_drift=accept_drift)
        if workers is not None:
            workers = arguments.count("workers", workers)
        if multiprocessing.current_process().daemon:
            # Python lets no such process, as a pool's worker is, have children.
            workers = 1
        if progress is not None and not callable(progress):
            raise arguments.wrong("progress", progress, "a function")
        file = _load(blend)
        request = Request(
            blend=str(file.path),
            store=_store_argument(store),
            locked=locked,
            refresh=refresh,
            accept_drift=accept_drift,
            requested_by=user_name(),
        )
        with build_lock:
            result = local.build(request, workers, progress or ignore_progress, file)
        opened = open_release(f"{result.blend}@{result.release}", store=result.store)
        return Release(opened.published, result)


def plan(
    blend: BlendLike, *, store: StrPath | None = None, locked: bool = False, refresh: bool = False
) -> Plan:
    """Say what `build` would fetch, reuse and make with these arguments, without building it."""
    with as_library():
        from cuvee.authoring.dry_run import forecast, plan_warnings
        from cuvee.spec.requests import Request
        from cuvee.stages.against import against_ignored
        from cuvee.stages.resolve import temporary_run

        arguments.require_flags(locked=locked, refresh=refresh)
        file = _load(blend)
        request = Request(
            blend=str(file.path), store=_store_argument(store), locked=locked, refresh=refresh
        )
        with temporary_run(request, file) as run:
            sources = forecast(run)
            warnings = run.resolved.warnings + against_ignored(run.blend, "plan")
            return Plan(
                blend=run.blend.name,
                sources=sources,
                warnings=warnings + plan_warnings(run.blend, sources),
                all_tokenized=all(recipe.is_tokenized for recipe in run.resolved.recipes),
                share_columns=run.blend.share_columns,
                phases=tuple(phase.name for phase in run.blend.phases),
            )


def preview(
    blend: BlendLike, *, source: str | None = None, rows: int = 3, store: StrPath | None = None
) -> Preview:
    """Take the first rows of each source, or of one, through the code that would build them.

    It gives up to `rows` documents a source, and as many for each reason to drop or change one.
    """
    with as_library():
        from cuvee.authoring.preview import preview_sources
        from cuvee.spec.requests import Request
        from cuvee.stages.against import against_ignored
        from cuvee.stages.resolve import temporary_run

        rows = arguments.count("rows", rows)
        file = _load(blend)
        chosen = _source_indexes(file, source)
        request = Request(blend=str(file.path), store=_store_argument(store))
        with temporary_run(request, file) as run:
            sources = preview_sources(run, chosen, rows)
            warnings = run.resolved.warnings + against_ignored(run.blend, "preview")
            for one in sources:
                warnings += one.warnings
            return Preview(blend=run.blend.name, sources=sources, warnings=warnings)


def profile(
    data: BlendLike,
    *,
    by: str | None = None,
    thresholds: Sequence[float] = (),
    tokenizer: StrPath | None = None,
    config: str | None = None,
    split: str | None = None,
) -> Profile:
    """Describe data from an even sample of a few megabytes. It needs no store, and leaves none.

    Args:
        data: A file, folder, glob or S3 prefix; a Hub dataset as `org/name`; or a blend.
        by: A column of numbers, for which to say what each of `thresholds` would keep.
        thresholds: The least values to keep. Default: four that suit the column.
        tokenizer: A Hub id or a folder. Default: a blend's own, or else an estimate from bytes.
        config: A dataset's config, as in a source.
        split: A dataset's split, likewise.
    """
    with as_library():
        from cuvee.authoring.profiling import subjects
        from cuvee.authoring.profiling.profile import profile_blend

        arguments.require_names(by=by, config=config, split=split)
        numbers = arguments.finite_numbers("thresholds", thresholds)
        if numbers and by is None:
            raise CuveeError("the thresholds are of no column", "name one with `--by`")
        path = None
        if not isinstance(data, Mapping):
            path = arguments.path("data", data, "a path or a dataset")
        if path is not None and not subjects.is_blend(path):
            file, is_written = subjects.blend_around(path, config, split), False
        elif config or split:
            raise CuveeError("a blend has no config or split", "give those to its sources")
        else:
            file, is_written = _load(data), True
        if tokenizer is not None:
            named = arguments.path("tokenizer", tokenizer, "an id or a folder")
            file = subjects.with_tokenizer(file, named)
        has_tokenizer = bool(file.blend.tokenizer) and (is_written or tokenizer is not None)
        return profile_blend(
            file, is_written=is_written, has_tokenizer=has_tokenizer, by=by, thresholds=numbers
        )


def lock(
    blend: BlendLike,
    *,
    check: bool = False,
    upgrade: bool | str | Sequence[str] = False,
    store: StrPath | None = None,
) -> Locked:
    """Pin a blend's inputs in its lock file, which later builds obey. Existing pins stay.

    Args:
        blend: As for `build`.
        check: Write nothing, and raise if the lock is stale.
        upgrade: True moves every pin to the newest. Names move only those sources or steps, or
            the `tokenizer`.
        store: As for `build`.
    """
    with as_library():
        from cuvee.authoring.lock import check_lock, write_lock
        from cuvee.store import open_store

        arguments.require_flags(check=check)
        upgrades = _pins_to_upgrade(upgrade)
        if check and upgrades is not None:
            raise CuveeError("`check` and `upgrade` ask for opposite things", "give only one")
        file = _load(blend)
        opened = open_store(file.store_uri(_store_argument(store)))
        if check:
            return check_lock(opened, file)
        return write_lock(opened, file, upgrades)


def open_release(reference: str, *, store: StrPath | None = None) -> Release:
    """Open `name@id`, or the latest release of `name`. Only its manifest is read.

    The store defaults to CUVEE_STORE, then `./store`.
    """
    with as_library():
        from cuvee.config.blend_file import store_uri
        from cuvee.releases import catalog
        from cuvee.store import open_store

        arguments.require_type("reference", reference, str, "a blend's name, or `name@id`")
        opened = open_store(store_uri(_store_argument(store)))
        return Release(catalog.open_release(opened, reference))


def withdraw(reference: str, *, delete: bool = False, store: StrPath | None = None) -> Withdrawal:
    """Remove a release, and the files that no other release holds. A dry run without `delete`.

    `reference` and `store` are as for `open_release`.
    """
    with as_library():
        from cuvee.config.blend_file import store_uri
        from cuvee.releases.withdraw import withdraw as withdraw_release
        from cuvee.store import open_store

        arguments.require_type("reference", reference, str, "a blend's name, or `name@id`")
        arguments.require_flags(delete=delete)
        opened = open_store(store_uri(_store_argument(store)))
        return withdraw_release(opened, reference, user_name(), delete)


def user_name() -> str:
    """Whom to record as having built or promoted a release."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def _load(blend: BlendLike) -> BlendFile:
    from cuvee.config.blend_file import blend_from_dict, load_blend

    if isinstance(blend, Mapping):
        return blend_from_dict(blend)
    return load_blend(arguments.path("blend", blend, "the path of a blend file, or a dict"))


def _store_argument(store: StrPath | None) -> str | None:
    if store is None:
        return None
    text = arguments.path("store", store, "a folder or `s3://bucket/prefix`")
    if text.startswith("s3:/") and not isinstance(store, str) and "://" not in text:
        raise CuveeError("`store` is a Path, which cannot hold `s3://`", "give it as a string")
    return text


def _source_indexes(file: BlendFile, name: str | None) -> list[int]:
    """The place in the blend of the named source, or of every source."""
    names = [source.name for source in file.blend.sources]
    if name is None:
        return list(range(len(names)))
    arguments.require_type("source", name, str, "a source's name")
    if name not in names:
        raise BlendError(f"the blend has no source `{name}`", suggest(name, names, "sources"))
    return [names.index(name)]


def _pins_to_upgrade(upgrade: object) -> list[str] | None:
    """The argument as `write_lock` takes it: None for no pin, and an empty list for all."""
    if isinstance(upgrade, bool):
        return [] if upgrade else None
    if isinstance(upgrade, str):
        return [upgrade]
    if isinstance(upgrade, list | tuple) and all(isinstance(name, str) for name in upgrade):
        return list(upgrade) or None
    raise arguments.wrong("upgrade", upgrade, "True, False or a list of names")
