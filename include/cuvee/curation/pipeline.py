"""Runs a recipe's steps on a batch of rows, and keeps what later steps need of each."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.curation import conditions, conversations, gopher, lengths, redaction, web
from cuvee.curation.assets import read_asset
from cuvee.curation.decontamination import decontaminator
from cuvee.curation.language import language_filter
from cuvee.curation.minhash import band_hashes
from cuvee.curation.plugins import plugin_step
from cuvee.curation.records import record_of
from cuvee.curation.sample import Sample, reason_label
from cuvee.sources.conversations import Conversation
from cuvee.sources.rows import RowBatch
from cuvee.sources.shapes import Row
from cuvee.spec import curation as spec
from cuvee.spec.reasons import RowError
from cuvee.spec.recipe import PinnedStep, Recipe
from cuvee.store import open_store
from cuvee.tokens.documents import Documents, tokenize
from cuvee.tokens.engine import GuardedEncoder
from cuvee.tokens.tokenizer import Tokenizer

# Returns None to keep a row, or else `reason` or `reason: detail`.
Check = Callable[[Sample], str | None]

_PLAIN_STEPS: dict[str, Callable[[Any, Sample], str | None]] = {
    "where": conditions.where,
    "token_count": lengths.token_count,
    "reasoning_format": conversations.reasoning_format,
    "turn_order": conversations.turn_order,
    "tool_calls": conversations.tool_calls,
    "gopher_quality": gopher.quality,
    "gopher_repetition": gopher.repetition,
    "c4": web.c4,
    "fineweb": web.fineweb,
    "redact": redaction.redact,
}


@dataclass(frozen=True)
class Curated:
    documents: Documents
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    """More columns for the part's ledger."""
    sides: dict[str, list[bytes]] = field(default_factory=dict)
    """For each of the part's files beside its tokens and masks, each row's bytes."""


def curate(
    batch: RowBatch, recipe: Recipe, store: str, tokenizer: Tokenizer, encoder: GuardedEncoder
) -> Curated:
    if not (recipe.curation or recipe.minhash or recipe.records):
        return Curated(tokenize(batch, recipe, tokenizer, encoder))
    checks, count = _checks(store, recipe.curation), len(batch)
    bands = np.zeros((count, recipe.minhash.bands if recipe.minhash else 0), "<u8")
    records, difficulty, thinks = [b""] * count, np.zeros(count, np.int32), np.zeros(count, bool)

    def visit(row: int, content: str | Conversation, column: Row) -> tuple[Any, set[str]]:
        sample = Sample(content, column, tokenizer, encoder, recipe.reasoning_content)
        for sample.step, check in checks:
            if verdict := check(sample):
                reason, _, detail = verdict.partition(": ")
                raise RowError(reason_label(sample.step, reason), detail)
        if recipe.minhash:
            bands[row] = band_hashes(sample.text, recipe.minhash)
        if recipe.records:
            records[row] = record_of(sample, recipe.records.columns, recipe.content_field)
            if recipe.records.ranked:
                difficulty[row], thinks[row] = sample.completion_tokens, sample.shows_reasoning
        return sample.content, sample.changes

    documents = tokenize(batch, recipe, tokenizer, encoder, visit)
    for row in documents.dropped:
        records[row] = b""
    columns: dict[str, NDArray[Any]] = {f"band{n}": band for n, band in enumerate(bands.T)}
    if recipe.records and recipe.records.ranked:
        columns |= {"difficulty": difficulty, "thinks": thinks}
    return Curated(documents, columns, {"jsonl": records} if recipe.records else {})


@lru_cache(maxsize=4)
def _checks(store: str, steps: tuple[PinnedStep, ...]) -> list[tuple[str, Check]]:
    return [(step.name, _check(store, step)) for step in steps]


def _check(store: str, step: PinnedStep) -> Check:
    given = json.loads(step.settings)
    if step.version:
        return plugin_step(step.name, given, step.version)
    if step.name == "decontaminate":
        return decontaminator(given["name"], read_asset(open_store(store), step.asset))
    settings = getattr(spec.parse_step({step.name: given}), step.name)
    if step.name == "language":
        return language_filter(settings, read_asset(open_store(store), step.asset))
    return partial(_PLAIN_STEPS[step.name], settings)
