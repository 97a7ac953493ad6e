"""Reads single documents from a release, by range."""

from dataclasses import dataclass

import numpy as np

from cuvee.outputs.megatron.index import HEADER, parse_header
from cuvee.outputs.published import Release
from cuvee.spec.manifest import Shard, SourceEntry
from cuvee.tokens.reference import Reference, load_reference

# The last few, by hash: loading one takes about a second.
_references: dict[str, Reference] = {}


@dataclass(frozen=True)
class DocumentReader:
    release: Release

    @property
    def reference(self) -> Reference:
        sha256 = self.release.tokenizer.sha256
        if (found := _references.get(sha256)) is None:
            if len(_references) >= 2:
                _references.clear()
            found = _references[sha256] = load_reference(self.release.snapshot())
        return found

    def ids(self, shard: Shard, number: int, within: slice = slice(None)) -> list[int]:
        tokens, dtype = self._tokens(shard, number)[within], np.dtype(shard.dtype)
        edges = (edge * dtype.itemsize for edge in (tokens.start, max(tokens.start, tokens.stop)))
        data = self.release.store.read(f"{shard.prefix}.bin", *edges)
        ids: list[int] = np.frombuffer(data, dtype.newbyteorder("<")).tolist()
        return ids

    def trained(
        self, source: SourceEntry, shard: Shard, number: int, within: slice
    ) -> list[bool] | None:
        """Whether each of those tokens is trained. None if the release has no masks."""
        files = self.release.manifest.files_of("masks", shard.split, source.name, ".bin")
        if not files:
            return None
        tokens = self._tokens(shard, number)[within]
        file = files[source.shards_of(shard.split).index(shard)]
        # Masks are shifted, and the entry before a document's first is always 0.
        data = self.release.store.read(file.path, max(tokens.start - 1, 0), tokens.stop - 1)
        return [False] * (tokens.start == 0) + list(map(bool, data))

    def pieces(self, ids: list[int]) -> list[str]:
        """Each id's text. A character that spans several ids goes with the last."""
        from tokenizers.decoders import DecodeStream

        reference, stream = self.reference, DecodeStream(skip_special_tokens=False)
        if reference.backend is None:
            return [reference.decode([one]) for one in ids]
        return [stream.step(reference.backend, one) or "" for one in ids]

    def _tokens(self, shard: Shard, number: int) -> range:
        store, index = self.release.store, f"{shard.prefix}.idx"
        header = parse_header(store.read(index, 0, HEADER.size))

        def entry(table: int, size: int) -> int:
            at = table + size * number
            return int.from_bytes(store.read(index, at, at + size), "little")

        start = entry(header.offsets_at, 8) // header.dtype.itemsize
        return range(start, start + entry(HEADER.size, 4))

    def text(self, ids: list[int], closed: bool, conversation: bool) -> str:
        """A document's own text, without the tokens that were put around it."""
        ids = ids[:-1] if closed else ids
        if not conversation:
            before, after = self.reference.frame
            ids = ids[len(before) :]
            # A truncated document has lost the end of its frame.
            ids = ids[: -len(after)] if after and ids[-len(after) :] == after else ids
        return self.reference.decode(ids)
