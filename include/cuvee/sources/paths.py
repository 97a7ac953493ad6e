"""Lists the files of a source's `path` entries, local or on S3."""

import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from cuvee.core.errors import SourceError
from cuvee.core.threads import map_hiding_waits, read_ahead
from cuvee.sources.locations import disk
from cuvee.sources.names import Listing, is_medium, matcher, pick_data, split_pattern
from cuvee.spec.listing import S3Settings, SourceFile

# Each S3 object's size and ETag, or None for a local file, which is hashed instead.
_Found = dict[str, tuple[int, str] | None]


OUTSIDE = "outside"


@dataclass(frozen=True)
class PathMatches:
    root: str
    files: _Found
    skipped: list[str]


def list_paths(
    locations: list[str], store_root: str, samples: bool = False, s3: S3Settings | None = None
) -> Listing:
    matches = [match_path(location, store_root, samples, s3) for location in locations]
    found = {uri: remote for match in matches for uri, remote in match.files.items()}
    # Names leave out where the data lies, so that a copy elsewhere gives the same release.
    root = posixpath.commonpath([_rooted(match.root) for match in matches])

    def describe(uri: str) -> SourceFile:
        return _described(uri, posixpath.relpath(_rooted(uri), root), found[uri], s3)

    skipped = [name for match in matches for name in match.skipped]
    return Listing(list(read_ahead(describe, found)), skipped)


def media_beside(table: SourceFile) -> list[SourceFile]:
    """The media files in and below a table's folder. A link that leads elsewhere is not read."""
    folder = posixpath.dirname(table.uri)
    found = _on_s3(folder, table.s3)[1] if "://" in folder else dict.fromkeys(disk.find(folder, ""))
    # In the Hub's cache, the table and the media are all links into one other folder.
    homes = (f"{os.path.realpath(folder)}/", f"{os.path.dirname(os.path.realpath(table.uri))}/")

    real_folder = cache(os.path.realpath)

    def describe(uri: str) -> SourceFile | None:
        name = uri.removeprefix(f"{folder}/")
        if found[uri] is None:
            if not os.path.isfile(uri):
                return None
            is_link = os.path.islink(uri)
            real = os.path.realpath(uri) if is_link else f"{real_folder(os.path.dirname(uri))}/"
            if not real.startswith(homes):
                return SourceFile(name, 0, OUTSIDE, uri="")
        return _described(uri, name, found[uri], table.s3)

    return list(filter(None, map_hiding_waits(describe, sorted(filter(is_medium, found)))))


def _described(
    uri: str, name: str, remote: tuple[int, str] | None, s3: S3Settings | None
) -> SourceFile:
    if remote:
        return SourceFile(name, remote[0], "etag:" + remote[1].strip('"'), uri=uri, s3=s3)
    return disk.hashed(uri, name)


def require_local_paths(locations: Iterable[str], store_root: str, samples: bool = False) -> None:
    for location in locations:
        if "://" not in location:
            match_path(location, store_root, samples)


def match_path(
    location: str, store_root: str, samples: bool = False, s3: S3Settings | None = None
) -> PathMatches:
    """What a file, folder or glob stands for. A file named outright may have any name."""
    root, found = _on_s3(location, s3) if location.startswith("s3://") else _on_disk(location)
    if location in found:
        return PathMatches(posixpath.dirname(location), {location: found[location]}, [])
    # A store inside the folder must not feed its own files to the next build.
    if f"{store_root}/".startswith(f"{root}/"):
        found = {uri: v for uri, v in found.items() if not uri.startswith(f"{store_root}/")}
    names = sorted(uri.removeprefix(f"{root}/") for uri in found)
    data, skipped = pick_data(names, location, samples)
    return PathMatches(root, {f"{root}/{name}": found[f"{root}/{name}"] for name in data}, skipped)


def _rooted(uri: str) -> str:
    return "/" + uri.removeprefix("s3://").lstrip("/")


def _on_disk(location: str) -> tuple[str, _Found]:
    # The blend's own folder may have brackets in its name.
    root = location
    while not os.path.exists(root):
        root = os.path.dirname(root)
    pattern = location.removeprefix(root).lstrip("/")
    folder, wildcards = split_pattern(pattern)
    if folder:
        hint = "check the spelling; relative paths start at the blend file"
        raise SourceError(f"{location} does not exist", hint)
    return root.rstrip("/"), dict.fromkeys(disk.find(root, wildcards))


def _on_s3(location: str, s3: S3Settings | None) -> tuple[str, _Found]:
    from cuvee.store.s3_client import pages, split_uri, translate_errors

    root, wildcards = split_pattern(location)
    bucket, prefix = split_uri(root)
    covers = matcher(wildcards)
    found: _Found = {}
    with translate_errors(location, SourceError):
        for page in pages(bucket, prefix, s3):
            for entry in page.get("Contents", []):
                uri = f"s3://{bucket}/{entry['Key']}"
                inside = uri.startswith(f"{root}/") and covers(uri.removeprefix(f"{root}/"))
                if (uri == location or inside) and not uri.endswith("/"):
                    found[uri] = (entry["Size"], entry["ETag"])
    return root, found
