"""What can be told about a file from its name, and which of a folder's files are data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from cuvee.core.errors import SourceError, abbreviate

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
_SPLITS = {"train", "test", "val", "valid", "validation", "dev"}


def is_compressed(name: str) -> bool:
    """Whether the name ends in the suffix of gzip, zstd, bz2 or xz."""
    return name.lower().rpartition(".")[2] in _COMPRESSIONS


def named_format(name: str) -> str | None:
    """The format that a name suggests, under any compression. A bare `x.gz` is taken for JSONL."""
    stem, _, suffix = name.lower().rpartition(".")
    if suffix in _COMPRESSIONS:
        return named_format(stem) or "jsonl"
    return _FORMATS.get(suffix)


def needs_conversion(name: str) -> bool:
    """Whether, by its name, no part of the file can be read without all of it."""
    return is_compressed(name) or named_format(name) in ("arrow", "table", "text", "tar")


def is_hidden(name: str) -> bool:
    """Whether a file, or a folder above it, is one that tools and archivers leave behind."""
    return any(component.startswith((".", "__MACOSX")) for component in name.split("/"))


def is_medium(name: str) -> bool:
    """Whether the name is that of an image, a sound or a video."""
    return name.lower().rpartition(".")[2] in _MEDIA


def is_metadata(name: str) -> bool:
    """Whether this is the table of a media folder, such as `metadata.csv`, compressed or not."""
    stem, *suffixes = name.lower().rpartition("/")[2].split(".")
    expected_suffixes = 2 if is_compressed(name) else 1
    return stem == "metadata" and len(suffixes) == expected_suffixes


def splits_among(names: Iterable[str]) -> list[str]:
    """The folders that are named as splits are, to warn of a source that takes several."""
    folders = {folder.lower() for name in names for folder in name.split("/")[:-1]}
    return sorted(folders & _SPLITS)


def pick_data(
    names: Iterable[str], origin: str, samples: bool = False
) -> tuple[list[str], list[str]]:
    """Divide relative names into data files and others. Hidden files are neither.

    A source of `samples` also reads tars, and its media files are neither. It is an error to find
    no data.
    """
    data: list[str] = []
    others: list[str] = []
    for name in names:
        if is_hidden(name) or (samples and is_medium(name)):
            continue
        if _may_be_data(name, samples):
            data.append(name)
        else:
            others.append(name)

    def prefer(is_preferred: Callable[[str], bool]) -> None:
        """If some of the data files are of this kind, the rest are not data after all."""
        if preferred := [name for name in data if is_preferred(name)]:
            others.extend(name for name in data if not is_preferred(name))
            data[:] = preferred

    if samples:
        # Beside tars or a folder's metadata, other tables are statistics or remarks.
        prefer(lambda name: named_format(name) == "tar")
        prefer(is_metadata)
        _require_one_table_a_folder(data, origin)
    # Beside structured data, plain text is a list of addresses or checksums.
    prefer(lambda name: named_format(name) != "text")
    if not data:
        raise _no_data(origin, others, samples)
    return data, others


def _may_be_data(name: str, samples: bool) -> bool:
    file_format = named_format(name)
    if file_format is None or _NOT_DATA.fullmatch(name.rpartition("/")[2]):
        return False
    return samples or file_format != "tar"


def _require_one_table_a_folder(names: list[str], origin: str) -> None:
    tables = Counter(name.rpartition("/")[0] for name in names if is_metadata(name))
    for folder, count in tables.items():
        if count > 1:
            message = f"{origin} has several metadata tables in {folder or 'its top folder'}"
            raise SourceError(message, "name the one to read, or remove the others")


def _no_data(origin: str, others: list[str], samples: bool) -> SourceError:
    message = f"found no data files at {origin}"
    if others:
        message += f", only {abbreviate(others)}"
    if samples:
        return SourceError(message, _MEDIA_LAYOUTS)
    if others:
        return SourceError(message, READABLE)
    return SourceError(message, "check the spelling; relative paths start at the blend file")
