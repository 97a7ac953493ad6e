"""Gathers what a recipe decided about each batch of a part, and saves it as the part's metadata."""

from collections import Counter

import numpy as np
import xxhash

from cuvee.parts.batch import Batch
from cuvee.parts.examples import EXAMPLES_PER_REASON, Example, example_of, with_excerpt
from cuvee.parts.facts.base import Fact
from cuvee.parts.folders import ledgers_folder
from cuvee.parts.layers import TABLE_SUFFIX, LayerInfo
from cuvee.parts.metadata import PartMetadata, save_metadata
from cuvee.parts.tables import Columns, TableWriter, text_column
from cuvee.sources.cuts import Part
from cuvee.sources.readers.rows import RowBatch
from cuvee.store.runs import Run
from cuvee.store.sealed import write_sealed


class Decisions:
    """A table with a line for each row, which takes a few bits: the facts stay in their layers."""

    def __init__(self, run: Run, facts: list[Fact]) -> None:
        self._run = run
        self._groups = sorted({fact.ledger_group for fact in facts if fact.ledger_group})
        self._table = TableWriter()
        self._examples: list[Example] = []
        self._reasons = Counter[str]()
        self.rows = self.tokens = 0

    def add(self, batch: Batch, as_in_file: RowBatch | None) -> None:
        """Append a decided batch. Without its rows from the file, its examples get no excerpts."""
        self._table.add(self._columns(batch))
        self.rows += len(batch)
        self.tokens += tokens_in(self._run, batch)
        for row, error in sorted(batch.dropped.items()):
            self._reasons[error.reason] += 1
            if self._reasons[error.reason] <= EXAMPLES_PER_REASON:
                example = example_of(batch, row, error)
                if as_in_file is not None:
                    example = with_excerpt(example, as_in_file, batch.first_row)
                self._examples.append(example)

    def save(self, source: int, part: Part, layers: list[LayerInfo], built_by: str) -> PartMetadata:
        """Write the table, and then the metadata that makes the part ready."""
        run, data = self._run, self._table.finish()
        # Named by its content, because a racing build's table may point to other layers.
        folder, name = ledgers_folder(part.file, run.recipe(source)), xxhash.xxh3_64_hexdigest(data)
        key = f"{folder}/{name}.{part.label}{TABLE_SUFFIX}"
        write_sealed(run.store, key, data)
        metadata = PartMetadata(
            built_by=built_by,
            rows=self.rows,
            lines=layers[0].lines,
            tokens=self.tokens,
            decisions=key,
            layers=layers,
            examples=self._examples,
        )
        save_metadata(run, source, part, metadata)
        return metadata

    def _columns(self, batch: Batch) -> Columns:
        dropped, changed = text_column(len(batch)), text_column(len(batch))
        for row, error in batch.dropped.items():
            dropped[row] = error.reason
        for row, reasons in batch.kept_changes.items():
            changed[row] = ",".join(reasons)
        columns: Columns = {
            "dropped": dropped,
            "changed": changed,
            "conversation": batch.facts["conversation"],
        }
        for group in self._groups:
            layers = np.where(batch.is_kept, batch.layers.get(group, -1), -1)
            columns[f"{group}_layer"] = layers.astype(np.int32)
        return columns


def tokens_in(run: Run, batch: Batch) -> int:
    """The tokens of a decided batch's kept rows."""
    if "bin_size" not in batch.facts:
        return 0
    return int(batch.facts["bin_size"][batch.is_kept].sum()) // run.token_dtype.itemsize
