"""Reads blend files, and explains what is wrong with them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from cuvee.config.lock_file import lock_path, read_lock
from cuvee.core.errors import BlendError, suggest
from cuvee.core.plain_yaml import parse_mapping, read_text
from cuvee.spec.blend import Blend
from cuvee.spec.fields import NAME, FieldError, Section, slug

S = TypeVar("S", bound=Section)
_PRESETS = ("@once", "@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")


@dataclass(frozen=True)
class BlendFile:
    blend: Blend
    path: Path
    text: str

    def locate(self, location: str) -> str:
        """An absolute path or URI. Relative paths start at the blend file."""
        return absolute(location, self.path.parent)

    def store_uri(self, chosen: str | None = None) -> str:
        output_dir = self.blend.output_dir
        return store_uri(chosen, fallback=self.locate(output_dir) if output_dir else "store")


def absolute(location: str, base: Path = Path()) -> str:
    if "://" in location:
        return location
    return os.path.abspath(base / os.path.expanduser(location))


def store_uri(chosen: str | None = None, fallback: str = "store") -> str:
    return absolute(chosen or os.environ.get("CUVEE_STORE") or fallback).rstrip("/") or "/"


def load_blend(path: str | Path) -> BlendFile:
    path = Path(path)
    text = read_text(path)
    given = parse_mapping(text, str(path))
    if given.get("name") is None:
        given["name"] = _default_name(path)
    blend = validated(Blend, given, str(path))
    weighted = ["weight" in source.model_fields_set for source in blend.sources]
    # A joined source is blended as part of another.
    excused = [given or bool(s.join) for given, s in zip(weighted, blend.sources, strict=True)]
    if any(weighted) and not all(excused):
        raise BlendError(
            f"{path}: sources[{excused.index(False)}] has no `weight`",
            "give every source a weight, or none for equal shares",
        )
    return BlendFile(blend, path.absolute(), text)


def _default_name(path: Path) -> str:
    # A release's copy of a blend no longer has the file's name.
    if path.name == "config.yaml" and (lock := read_lock(lock_path(path))) and lock.blend:
        return lock.blend
    return path.stem if NAME.fullmatch(path.stem) else slug(path.stem)


def check_schedule(file: BlendFile) -> None:
    from croniter import croniter

    schedule = file.blend.schedule
    if schedule and schedule not in _PRESETS and not croniter.is_valid(schedule):
        hint = f"write a cron line such as `0 3 * * 1`, or one of {', '.join(_PRESETS)}"
        raise BlendError(f"{file.path}: schedule `{schedule}` is not valid", hint)


def with_overrides(
    file: BlendFile,
    target_tokens: int | str | None = None,
    weights: dict[str, float] | None = None,
    seed: int | None = None,
) -> BlendFile:
    """The blend of an experiment, with text to match. The same object if nothing differs."""
    settings = file.blend.model_dump(mode="json", exclude_unset=True)
    sources = {source["name"]: source for source in settings["sources"]}
    for name in (weights or {}).keys() - sources.keys():
        raise BlendError(f"`weights` names no source `{name}`", suggest(name, sources, "sources"))
    for source in file.blend.sources:
        sources[source.name]["weight"] = (weights or {}).get(source.name, source.weight)
    if target_tokens is not None:
        settings["target_tokens"] = target_tokens
    if seed is not None:
        settings["seed"] = seed
    blend = validated(Blend, settings, "the overrides")
    if blend.model_dump() == file.blend.model_dump():
        return file
    return replace(file, blend=blend, text=yaml.safe_dump(settings, sort_keys=False))


def validated(model: type[S], given: Any, origin: str) -> S:
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        error = failure.errors(include_url=False)[0]
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    cause = error.get("ctx", {}).get("error")
    hint = cause.hint if isinstance(cause, FieldError) else "correct it and try again"
    if cause:
        problem = str(cause)
    elif error["type"] == "missing":
        problem = "is missing"
    else:
        problem = _WORDING.get(error["type"]) or error["msg"].partition(" ")[2]
    if error["type"] != "missing" and isinstance(error["input"], str | int | float):
        problem += f" (found `{error['input']}`)"
    raise BlendError(f"{origin}: {where.lstrip('.') or 'the file'} {problem}", hint)


# Where pydantic's own words speak of Python.
_WORDING = {
    "model_type": "should be a set of `key: value` lines",
    "dict_type": "should be a set of `key: value` lines",
    "tuple_type": "should be a list",
    "too_short": "should not be empty",
    "string_too_short": "should not be empty",
    "string_pattern_mismatch": "should be one line, without control characters",
    "float_parsing": "should be a number",
    "int_parsing": "should be a whole number",
    "bool_parsing": "should be true or false",
}
