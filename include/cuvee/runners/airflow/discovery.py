"""Finds the blends in a folder, keeping the broken ones apart from the rest."""

from dataclasses import dataclass
from pathlib import Path

from cuvee.config.blend_file import BlendFile, check_schedule, load_blend
from cuvee.core.errors import BlendError, CuveeError


@dataclass(frozen=True)
class Found:
    blends: list[BlendFile]
    errors: list[CuveeError]


def dag_id(blend: str) -> str:
    return f"cuvee_{blend}"


def find_blends(place: Path) -> Found:
    """The blends in a folder, or the one in a file."""
    if not place.exists():
        return Found([], [BlendError(f"{place} does not exist", "point CUVEE_BLENDS at a folder")])
    paths = sorted(place.glob("[!.]*.y*ml")) if place.is_dir() else [place]
    blends: dict[str, BlendFile] = {}
    errors = []
    for path in paths:
        try:
            file = load_blend(path)
            check_schedule(file)
            if twin := blends.get(file.blend.name):
                message = f"{path} and {twin.path} are both named `{file.blend.name}`"
                raise BlendError(message, "give one of them another `name`")
            blends[file.blend.name] = file
        except CuveeError as error:
            errors.append(error)
    return Found(list(blends.values()), errors)


def raise_blend_errors(place: Path) -> None:
    """Called from a DAG file of its own, so that Airflow shows the errors and keeps the rest."""
    if errors := find_blends(place).errors:
        raise ValueError("\n\n".join(map(str, errors)))
