"""Reads single samples of a release's Energon datasets, by range."""

import struct
import tarfile
from dataclasses import dataclass

from cuvee.core.errors import StoreError
from cuvee.core.units import format_size
from cuvee.outputs.energon import tars
from cuvee.outputs.published import Release
from cuvee.spec.manifest import SourceEntry

_TEXT_PARTS = ("txt", "json")


@dataclass(frozen=True)
class EnergonSample:
    """One sample, and the tar or JSONL file that holds it."""

    path: str
    number: int
    """Within that file."""
    key: str | None
    parts: dict[str, bytes]


def read_sample(release: Release, source: SourceEntry, split: str, number: int) -> EnergonSample:
    """Read the sample with this number, counted from 0 within a source's split."""
    store = release.store
    for file in release.manifest.files_of("energon", split, source.name):
        if number >= file.documents:
            number -= file.documents
            continue
        try:
            edges = struct.unpack(
                "<2Q", store.read(f"{file.path}.idx", 8 * number, 8 * number + 16)
            )
            data = store.read(file.path, *edges)
            if file.path.endswith(".tar"):
                return EnergonSample(file.path, number, *tars.read_sample(data))
        except (struct.error, tarfile.TarError, ValueError, IndexError):
            raise StoreError(f"{file.path} or its index is damaged", "run `cuvee verify`") from None
        return EnergonSample(file.path, number, None, {"json": data.rstrip()})
    raise StoreError(
        f"source `{source.name}` has fewer samples than its ledger", "run `cuvee verify`"
    )


def described_sample(parts: dict[str, bytes]) -> str:
    """Show a sample as text: its texts in full, and the kind and size of its medium."""
    lines = []
    for name, data in parts.items():
        if name in _TEXT_PARTS:
            lines.append(data.decode(errors="replace"))
        else:
            lines.append(f"[{name}, {format_size(len(data))}]")
    return "\n".join(lines)
