"""Gives a build the facts of one part: from the cache where it can, and by measuring the rest."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
from msgspec.structs import replace

from cuvee.core.work import Work
from cuvee.parts import trust
from cuvee.parts.batch import Batch, Rows
from cuvee.parts.contents import Contents
from cuvee.parts.facts.base import Fact, Found
from cuvee.parts.layers import (
    DamagedLayerError,
    LayerInfo,
    LayerWriter,
    PayloadReader,
    discard_layer,
)
from cuvee.parts.lookup import PartLayers, content_hashes, same_content
from cuvee.parts.tables import Columns, chosen_rows
from cuvee.store.runs import Run
from cuvee.store.sealed import DamagedCacheError


class NotCachedError(Exception):
    """A fact has to be measured, and the batch came without its contents."""


class FactCache:
    """The `FactSource` of one pass over a part. It adds a layer for each fact it measures."""

    def __init__(self, run: Run, layers: PartLayers, open_files: ExitStack) -> None:
        self._run, self._layers, self._open_files = run, layers, open_files
        self._payloads = PayloadReader(run.store)
        self._writers: dict[Fact, LayerWriter] = {}
        self.used: dict[str, LayerInfo] = {}
        """Every layer that gave a fact, by key. A layer's place here is its number."""
        self.work = Work()

    def find(self, fact: Fact, batch: Batch, rows: Rows) -> Iterator[Found]:
        """See `FactSource`."""
        is_missing = np.zeros(len(batch), np.bool_)
        is_missing[rows] = True
        for info, stored in self._layers.stored(fact, batch):
            in_batch = stored["row"] - batch.first_row
            holds = same_content(fact, batch, stored) & self._layers.same_tokenizer(info, stored)
            usable = is_missing[in_batch] & holds
            if usable.any():
                is_missing[in_batch[usable]] = False
                columns = chosen_rows(stored, usable)
                payload = partial(self._read_payload, info.key, columns)
                yield Found(in_batch[usable], columns, self.use(info), payload)
        if is_missing.any():
            if batch.contents is None:
                raise NotCachedError
            yield self._measure(fact, batch, batch.contents, np.flatnonzero(is_missing))

    def use(self, info: LayerInfo) -> int:
        """Count a layer among those of the part, and give its number."""
        self.used[info.key] = info
        return list(self.used).index(info.key)

    def save(self) -> None:
        """Write the new layers' tables. Their payloads must have been closed."""
        for writer in self._writers.values():
            writer.save(self.used[writer.key])

    def _measure(self, fact: Fact, batch: Batch, contents: Contents, rows: Rows) -> Found:
        if fact not in self._writers:
            key = self._layers.new_key(fact.kind, fact.key)
            self._writers[fact] = LayerWriter(self._run.store, key, self._open_files)
        writer, encoder = self._writers[fact], contents.encoder
        identifying = {
            "row": batch.first_row + rows,
            "content_hash": content_hashes(fact, batch, rows),
        }
        refused_before = encoder.fallback_documents if encoder else 0
        measured = fact.measure(contents, rows.tolist())
        writer.add(identifying | measured.columns, measured.payloads)
        self._count(fact, batch, rows)

        info, digests = self.used.get(writer.key, LayerInfo(writer.key)), self._run.resolved.digests
        if measured.columns["read_template"].any():
            info = replace(info, template=digests.template)
        if encoder and (info.template or "rendered" in measured.columns):
            minijinja = trust.minijinja_version() if encoder.has_rendered_quickly else ""
            info = replace(info, minijinja=minijinja, is_rendered_slowly=encoder.renders_slowly)
        if encoder and measured.columns["read_tokens"].any():
            why_slow, refused = (
                encoder.guarded.why_slow,
                encoder.fallback_documents - refused_before,
            )
            info = replace(
                info,
                encoding=digests.encoding,
                fastokens="" if why_slow else trust.fastokens_version(),
                why_slow=why_slow,
                fallback_documents=info.fallback_documents + refused,
            )
        return Found(rows, measured.columns, self.use(info))

    def _count(self, fact: Fact, batch: Batch, rows: Rows) -> None:
        if fact.is_tokenizing:
            self.work.tokenized_rows += len(rows)
        if fact.is_filtering:
            self.work.filtered_rows += int((~batch.was_filtered[rows]).sum())
            batch.was_filtered[rows] = True
        if fact.is_scoring:
            self.work.scored_rows += int((~batch.was_scored[rows]).sum())
            batch.was_scored[rows] = True

    def _read_payload(self, layer: str, columns: Columns, suffix: str) -> Iterator[bytes]:
        store = self._run.store
        starts, sizes = columns[f"{suffix}_start"].tolist(), columns[f"{suffix}_size"].tolist()
        try:
            for start, size in zip(starts, sizes, strict=True):
                yield b"".join(self._payloads.read(layer, suffix, start, start + size))
        except DamagedLayerError:
            discard_layer(store, layer)
            message = f"{store.uri(layer)}.{suffix} is damaged or gone"
            raise DamagedCacheError(message, "run again, which makes it anew") from None
