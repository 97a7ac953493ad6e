"""Lists a WebDataset tar's samples as JSONL, so that it can be cut like any other file."""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import Any

from cuvee.core.errors import SourceError, damaged_file
from cuvee.core.units import MIB
from cuvee.sources.readers.jsonl import ERROR, carried_record
from cuvee.spec.reasons import Dropped
from cuvee.store.blobs import Blob, BlobReader

KEY = "__key__"
# WebDataset's rule: a sample's key ends at the first dot of the base name.
_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_OUTSIDE = re.compile(r"^([/\\]|[A-Za-z]:)|(^|[/\\])\.\.([/\\]|$)")


def sample_records(archive: Blob, origin: str) -> Iterator[bytes]:
    """A record for each sample, with its key, and the start and size of each of its members."""
    sample: dict[str, Any] = {}
    offset = 0
    earlier = _EarlierSamples(origin)
    for member in _members(archive, origin):
        name = _NAME.fullmatch(member.name.removeprefix("./"))
        if name is None or member.isdir() or name[2].startswith("cuvee:"):
            continue
        key, extension = name[1], name[2].lower()
        if sample.get(KEY) != key or extension in sample:
            if sample:
                earlier.add(sample)
                yield carried_record(offset, line=0, values=sample)
            sample = {KEY: key}
            offset = member.offset
        sample[extension] = [member.offset_data, member.size]
        # A link's content lies elsewhere.
        if _OUTSIDE.search(member.name) or not member.isreg() or member.issparse():
            sample[ERROR] = Dropped.OUTSIDE_SOURCE.value
    if sample:
        earlier.add(sample)
        yield carried_record(offset, line=0, values=sample)


class _EarlierSamples:
    """Notices a sample whose members lie apart, as `tar` leaves them unless it is told to sort."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._extensions: dict[str, frozenset[str]] = {}
        # Nearly all samples have the same extensions, so one set serves them all.
        self._shared: dict[frozenset[str], frozenset[str]] = {}

    def add(self, sample: dict[str, Any]) -> None:
        """Remember a sample. It is an error if it looks like the rest of an earlier one."""
        key = sample[KEY]
        extensions = frozenset(sample.keys() - {KEY, ERROR})
        before = self._extensions.get(key)
        # With the same extensions again, it is another sample: some writers reuse their keys.
        if before and before.isdisjoint(extensions):
            raise SourceError(
                f"{self._origin} has {key}.{min(before)} and {key}.{min(extensions)} apart, "
                "and a sample's members must be adjacent",
                "pack it again with `tar --sort=name`, with each sample's files in one folder",
            )
        self._extensions[key] = self._shared.setdefault(extensions, extensions)


def _members(archive: Blob, origin: str) -> Iterator[tarfile.TarInfo]:
    """The headers of a tar's members. It is an error if the tar is damaged or cut short."""
    try:
        with tarfile.open(fileobj=io.BufferedReader(BlobReader(archive), MIB), mode="r:") as tar:
            while member := tar.next():
                # It would keep them all.
                tar.members.clear()  # type: ignore[attr-defined]
                yield member
            end = tar.offset
    except tarfile.TarError as error:
        raise damaged_file(origin, error) from None
    # tarfile takes a damaged header, or the file's end between two members, for the archive's end.
    rest = (archive.read(start, start + MIB) for start in range(end, archive.size, MIB))
    if end >= archive.size or any(data.strip(b"\0") for data in rest):
        raise damaged_file(origin, f"its members end at byte {end}, and the archive does not")
