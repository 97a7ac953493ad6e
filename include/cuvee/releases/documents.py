"""Reads single documents from a release, by range."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuvee.formats.megatron import HEADER, parse_header
from cuvee.releases.catalog import Release
from cuvee.spec.manifest import Shard
from cuvee.tokens.reference import Reference, load_reference


@dataclass(frozen=True)
class DocumentReader:
    release: Release

    @cached_property
    def reference(self) -> Reference:
        return load_reference(self.release.snapshot())

    def ids(self, shard: Shard, number: int) -> list[int]:
        store, index = self.release.store, f"{shard.prefix}.idx"
        header = parse_header(store.read(index, 0, HEADER.size))

        def entry(table: int, size: int) -> int:
            at = table + size * number
            return int.from_bytes(store.read(index, at, at + size), "little")

        start, size = entry(header.offsets_at, 8), entry(HEADER.size, 4) * header.dtype.itemsize
        data = store.read(f"{shard.prefix}.bin", start, start + size)
        ids: list[int] = np.frombuffer(data, header.dtype).tolist()
        return ids

    def text(self, ids: list[int], closed: bool, conversation: bool) -> str:
        """A document's own text, without the tokens that were put around it."""
        ids = ids[:-1] if closed else ids
        if not conversation:
            before, after = self.reference.frame
            ids = ids[len(before) :]
            # A truncated document has lost the end of its frame.
            ids = ids[: -len(after)] if after and ids[-len(after) :] == after else ids
        return self.reference.decode(ids)
