"""Runs a recipe's steps on a batch of rows, and keeps what later steps need of each."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from cuvee.curation.assets import INDEX, read_asset
from cuvee.curation.dedup.minhash import band_hashes
from cuvee.curation.filters import conversations, gopher, media, redact, token_count, web, where
from cuvee.curation.filters.decontaminate import decontaminator
from cuvee.curation.filters.language import language_filter
from cuvee.curation.plugins import plugin_step
from cuvee.curation.records import record_of
from cuvee.curation.sample import Sample, reason_label
from cuvee.sources.conversations.layouts import ColumnGetter
from cuvee.sources.conversations.messages import Conversation
from cuvee.sources.readers.rows import RowBatch
from cuvee.spec import curation as spec
from cuvee.spec.reasons import ROW_FAULTS, RowError, as_row_error
from cuvee.spec.recipe import PinnedStep, Recipe, Samples
from cuvee.store import open_store
from cuvee.tokens.documents import Documents, tokenize, untokenized, without_tokens
from cuvee.tokens.drafts import NO_HASH, Curate
from cuvee.tokens.engine import GuardedEncoder
from cuvee.tokens.tokenizer import Tokenizer

# Returns None to keep a row, or else `reason` or `reason: detail`.
Check = Callable[[Sample], str | None]

_PLAIN_STEPS: dict[str, Callable[[Any, Sample], str | None]] = {
    "where": where.where,
    "token_count": token_count.token_count,
    "reasoning_format": conversations.reasoning_format,
    "turn_order": conversations.turn_order,
    "tool_calls": conversations.tool_calls,
    "gopher_quality": gopher.quality,
    "gopher_repetition": gopher.repetition,
    "c4": web.c4,
    "fineweb": web.fineweb,
    "media": media.within_limits,
    "redact": redact.redact,
}
_TEXT_STEPS = {*_PLAIN_STEPS, "language", "decontaminate"} - {"where", "media", "redact"}


@dataclass(frozen=True)
class Curated:
    documents: Documents
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    """More columns for the part's ledger."""
    sides: dict[str, list[bytes]] = field(default_factory=dict)
    """For each of the part's files beside its tokens and masks, each row's bytes."""


def curate(
    batch: RowBatch,
    recipe: Recipe,
    store: str,
    tokenizer: Tokenizer | None,
    encoder: GuardedEncoder | None,
) -> Curated:
    def make(column: ColumnGetter, content: str | Conversation) -> Sample:
        return Sample(content, column, tokenizer, encoder, recipe.reasoning_content)

    def documents_of(visit: Curate | None) -> Documents:
        if tokenizer and encoder:
            return tokenize(batch, recipe, tokenizer, encoder, visit)
        return untokenized(batch, recipe, visit)

    checks, count = _checks(store, recipe.curation), len(batch)
    if recipe.samples:
        return _curate_samples(batch, recipe.samples, make, checks)
    if not (recipe.curation or recipe.minhash or recipe.records):
        return Curated(documents_of(None))
    bands = np.zeros((count, recipe.minhash.bands if recipe.minhash else 0), "<u8")
    records, difficulty, thinks = [b""] * count, np.zeros(count, np.int32), np.zeros(count, bool)

    def visit(row: int, content: str | Conversation, column: ColumnGetter) -> tuple[Any, set[str]]:
        sample = make(column, content)
        _run_steps(checks, sample)
        if recipe.minhash:
            bands[row] = band_hashes(sample.text, recipe.minhash)
        if recipe.records:
            records[row] = record_of(sample, recipe.records.columns, recipe.content_field)
            if recipe.records.ranked:
                difficulty[row], thinks[row] = sample.completion_tokens, sample.shows_reasoning
        return sample.content, sample.changes

    documents = documents_of(visit)
    for row in documents.dropped:
        records[row] = b""
    columns: dict[str, NDArray[Any]] = {f"band{n}": band for n, band in enumerate(bands.T)}
    if recipe.records and recipe.records.ranked:
        columns |= {"difficulty": difficulty, "thinks": thinks}
    return Curated(documents, columns, {"jsonl": records} if recipe.records else {})


def _curate_samples(
    batch: RowBatch,
    recipe: Samples,
    make: Callable[[ColumnGetter, str], Sample],
    checks: list[tuple[str, Check]],
) -> Curated:
    # A blend's steps on text would find an empty one, and drop every sample that has none.
    without_text = [(name, check) for name, check in checks if name not in _TEXT_STEPS]
    column, count = cache(batch.column), len(batch)
    hashes, contents, payloads = [NO_HASH] * count, [b""] * count, [b""] * count
    dropped, changed = dict(batch.errors), dict[int, set[str]]()

    def value(name: str) -> Any:
        return column(name)[row]

    def run_steps(sample: Sample) -> None:
        _run_steps(checks if sample.content else without_text, sample)

    for row in (row for row in range(count) if row not in batch.errors):
        try:
            hashes[row], (key, parts), changes = media.sample_of(
                value, recipe, partial(make, value), run_steps
            )
            contents[row] = msgspec.json.encode([key, [(n, len(d)) for n, d in parts.items()]])
            payloads[row] = b"".join(parts.values())
            changed |= {row: changes} if changes else {}
        except ROW_FAULTS as error:
            dropped[row] = as_row_error(error)
    documents = without_tokens(np.zeros(count, np.bool_), hashes, dropped, changed)
    return Curated(documents, {}, {"contents": contents, "media": payloads})


def _run_steps(checks: list[tuple[str, Check]], sample: Sample) -> None:
    for sample.step, check in checks:
        if verdict := check(sample):
            reason, _, detail = verdict.partition(": ")
            raise RowError(reason_label(sample.step, reason), detail)


@lru_cache(maxsize=4)
def _checks(store: str, steps: tuple[PinnedStep, ...]) -> list[tuple[str, Check]]:
    return [(step.name, _check(store, step)) for step in steps]


def _check(store: str, step: PinnedStep) -> Check:
    given = json.loads(step.settings)
    if step.version:
        return plugin_step(step.name, given, step.version)
    if step.name == "decontaminate":
        return decontaminator(given["name"], read_asset(open_store(store), step.asset, INDEX))
    settings = getattr(spec.parse_step({step.name: given}), step.name)
    if step.name == "language":
        return language_filter(settings, read_asset(open_store(store), step.asset))
    return partial(_PLAIN_STEPS[step.name], settings)
