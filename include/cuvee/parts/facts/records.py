"""Rows as lines of JSON, for the JSONL and Energon outputs."""

import numpy as np

from cuvee.curation.records import record_of
from cuvee.curation.sample import Sample
from cuvee.parts.batch import Batch
from cuvee.parts.contents import Contents
from cuvee.parts.facts.base import Fact, Found, Measurements
from cuvee.spec.reasons import Changed, Dropped, RowError
from cuvee.spec.recipe import FACT_VERSIONS, PinnedStep, Recipe, Records


class RecordFact(Fact):
    """A row's line in the payload `jsonl`, and what a curriculum sorts it by."""

    ledger_group = "record"
    ledger_columns = {"jsonl_size": np.int64, "difficulty": np.int32, "thinks": np.bool_}  # noqa: RUF012

    def __init__(self, recipe: Recipe, records: Records, column_editors: list[PinnedStep]) -> None:
        settings = (FACT_VERSIONS["record"], records, column_editors, recipe.is_tokenized)
        super().__init__("record", "JSONL records", settings)
        self._recipe, self._records = recipe, records

    def measure(self, contents: Contents, rows: list[int]) -> Measurements:
        measured, lines = Measurements(len(rows)), [b""] * len(rows)
        difficulty = measured.columns["difficulty"] = np.zeros(len(rows), np.int32)
        thinks = measured.columns["thinks"] = np.zeros(len(rows), np.bool_)

        def write(index: int, sample: Sample) -> None:
            line = record_of(sample, self._records.columns, self._recipe.content_field)
            if self._records.ranked:
                difficulty[index], thinks[index] = sample.completion_tokens, sample.shows_reasoning
            if not self._recipe.is_tokenized:
                self._check_untokenized(sample)
            lines[index] = line

        measured.measure_each(contents, rows, write)
        measured.set_payload("jsonl", lines)
        return measured

    def apply(self, batch: Batch, found: Found) -> None:
        super().apply(batch, found)
        if not self._recipe.is_tokenized:
            kept = found.rows[batch.is_kept[found.rows]]
            batch.facts["conversation"][kept] = batch.as_read["conversation"][kept]

    def _check_untokenized(self, sample: Sample) -> None:
        """Find what tokenizing would have found, in a blend that has no tokenizer."""
        if sample.content == "":
            raise RowError(Dropped.EMPTY)
        has_reasoning = any(turn.get("reasoning_content") for turn in sample.messages)
        if has_reasoning and self._recipe.reasoning_content == "strip":
            sample.changes.add(Changed.REASONING_STRIPPED)
