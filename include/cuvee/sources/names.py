"""What can be told about a file from its name, and which names a pattern picks."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from cuvee.core.errors import SourceError, abbreviate
from cuvee.spec.listing import SourceFile

_FORMATS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "jsonlines": "jsonl",
    "json": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
    "arrow": "arrow",
    "feather": "arrow",
    "csv": "table",
    "tsv": "table",
    "txt": "text",
    "text": "text",
    "tar": "tar",
    "tgz": "tar",
}
_COMPRESSIONS = ("gz", "gzip", "zst", "zstd", "bz2", "xz")
# These lie beside data and have its suffixes.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|requirements)[\w.-]*\.txt"
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow",
    re.IGNORECASE,
)
READABLE = "Cuvee reads JSONL, JSON, Parquet, Arrow, CSV, TSV and text, plain or compressed"
_MEDIA_LAYOUTS = "give WebDataset tars, Parquet, or a folder with a metadata.jsonl or metadata.csv"
_IMAGES = ("jpg", "jpeg", "jfif", "png", "webp", "gif", "tif", "tiff", "bmp")
_SOUNDS = ("wav", "flac", "mp3", "m4a", "ogg", "oga", "opus")
_MEDIA = frozenset((*_IMAGES, *_SOUNDS, "mp4", "m4v", "mov", "mkv", "webm", "avi", "flv"))
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Listing:
    files: list[SourceFile]
    skipped: list[str] = field(default_factory=list)
    """Files that a folder or pattern covers, but whose names are not those of data."""
    commit: str | None = None
    license: str = ""


def is_compressed(name: str) -> bool:
    return name.lower().rpartition(".")[2] in _COMPRESSIONS


def named_format(name: str) -> str | None:
    stem, _, suffix = name.lower().rpartition(".")
    if suffix in _COMPRESSIONS:
        return named_format(stem) or "jsonl"
    return _FORMATS.get(suffix)


def needs_rewriting(name: str) -> bool:
    """Whether, by its name, no part of the file can be read without all of it."""
    return is_compressed(name) or named_format(name) in ("arrow", "table", "text", "tar")


def split_pattern(pattern: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the rest."""
    wildcard = _WILDCARD.search(pattern)
    if wildcard is None:
        return pattern.rstrip("/"), ""
    cut = pattern.rfind("/", 0, wildcard.start())
    return pattern[: max(cut, 0)], pattern[cut + 1 :]


def matcher(pattern: str) -> Callable[[str], object]:
    """Whether a relative name matches a glob, or lies in a folder that does."""
    from fsspec.utils import glob_translate

    matches = re.compile(glob_translate(pattern.rstrip("/") or "**")).match

    def covers(name: str) -> bool:
        parts = name.split("/")
        return any(matches("/".join(parts[:depth])) for depth in range(len(parts), 0, -1))

    return covers


def is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in name.split("/"))


def is_medium(name: str) -> bool:
    return name.lower().rpartition(".")[2] in _MEDIA


def is_metadata(name: str) -> bool:
    stem, *suffixes = name.lower().rpartition("/")[2].split(".")
    return stem == "metadata" and len(suffixes) == 1 + is_compressed(name)


def splits_among(names: Iterable[str]) -> list[str]:
    """The folders that are named as splits are."""
    folders = {part.lower() for name in names for part in name.split("/")[:-1]}
    return sorted(folders & {"train", "test", "val", "valid", "validation", "dev"})


def pick_data(
    names: Iterable[str], origin: str, samples: bool = False
) -> tuple[list[str], list[str]]:
    """Part relative names into data files and others. Hidden files are neither.

    A source of `samples` also reads tars, and its media files are neither.
    """
    data: list[str] = []
    others: list[str] = []
    for name in names:
        if not is_hidden(name) and not (samples and is_medium(name)):
            form = named_format(name)
            is_data = form and not _NOT_DATA.fullmatch(name.rpartition("/")[2])
            (data if is_data and (samples or form != "tar") else others).append(name)
    # Beside tars or a folder's metadata, other tables are statistics or notes.
    for is_main in (lambda name: named_format(name) == "tar", is_metadata) if samples else ():
        if main := list(filter(is_main, data)):
            data, others = main, others + [name for name in data if not is_main(name)]
    tables = Counter(name.rpartition("/")[0] for name in data if samples and is_metadata(name))
    for folder in (folder for folder, count in tables.items() if count > 1):
        message = f"{origin} has several metadata tables in {folder or 'its top folder'}"
        raise SourceError(message, "name the one to read, or remove the others")
    # Beside structured data, plain text is a list of addresses or checksums.
    if structured := [name for name in data if named_format(name) != "text"]:
        data, others = structured, others + [n for n in data if named_format(n) == "text"]
    if not data:
        found = f", only {abbreviate(others)}" if others else ""
        hint = READABLE if others else "check the spelling; relative paths start at the blend file"
        hint = _MEDIA_LAYOUTS if samples else hint
        raise SourceError(f"found no data files at {origin}{found}", hint)
    return data, others
