"""Turns rows into Energon's samples, and holds the `media` step."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from xxhash import xxh3_64, xxh3_64_digest, xxh3_128_digest

from cuvee.curation.records import as_json, null_label
from cuvee.curation.sample import Sample
from cuvee.sources.conversations.layouts import ColumnGetter
from cuvee.sources.media.decoding import examine
from cuvee.sources.media.loading import MEDIUM
from cuvee.spec.curation import MEASURES, Media
from cuvee.spec.media import SHAPES
from cuvee.spec.reasons import Dropped, RowError
from cuvee.spec.recipe import Samples

# A sample's key, if its row gives one, and its parts by name.
Parts = tuple[str | None, dict[str, bytes]]


def within_limits(limits: Media, sample: Sample) -> str | None:
    """A limit passes what has no such measure, as an image has no seconds."""
    for name in MEASURES:
        value = getattr(sample.medium, name, None)
        least, most = getattr(limits, f"min_{name}"), getattr(limits, f"max_{name}")
        if value is not None and least and value < least:
            return f"min_{name}: {value:g}"
        if value is not None and most and value > most:
            return f"max_{name}: {value:g}"
    return None


def sample_of(
    row: ColumnGetter,
    recipe: Samples,
    make: Callable[[str], Sample],
    run_steps: Callable[[Sample], None],
) -> tuple[bytes, Parts, set[str]]:
    """A row's hash, its parts, and how the steps changed it."""
    shape, fields = SHAPES[recipe.sample_type], dict(recipe.fields)
    fields |= {name: name for name in recipe.unmapped if not _is_missing(row(name))}
    text_column = fields.get(shape.text or "")
    sample = make(_text(row(text_column), text_column) if text_column else "")
    data = row(MEDIUM) if shape.medium else b""
    key = _text(row(recipe.key), recipe.key) if recipe.key else None
    content = _hash(data, sample.text, _answers(row, fields))
    if shape.medium:
        sample.medium = examine(data, shape.medium, recipe.max_pixels, recipe.decode)
    run_steps(sample)

    parts = {sample.medium.suffix: data} if sample.medium else {}
    if text_column:
        parts["txt"] = _text(sample.text, "text").encode()
    # Through the sample, so that redaction reaches these too.
    more = {name: sample.column(name) for name in recipe.metadata}
    sample.changes.update(null_label(name, "metadata") for name in more if more[name] is None)
    if "answers" in fields:
        more["answers"] = _answers(sample.column, fields)
    elif more and "answers" in recipe.unmapped:
        more["answers"] = None
    if more:
        parts["json"] = as_json(more)
    return content, (key, parts), sample.changes


def _hash(data: bytes, text: str, answers: list[str]) -> bytes:
    """The holdout reads the first half, so all that is said of one image stays on one side."""
    if not data:
        # As any other text's, so that it is found, held out and deduplicated with them.
        return xxh3_128_digest(text.encode())
    whole = xxh3_64(data, seed=1)
    whole.update(msgspec.json.encode([text, answers]))
    return xxh3_64_digest(data) + whole.digest()


def _is_missing(value: Any) -> bool:
    """pandas writes a missing value as NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _text(value: Any, column: str) -> str:
    if _is_missing(value):
        raise RowError(Dropped.MISSING_FIELD, f"it has no `{column}`")
    if type(value) not in (str, int, float, bool):
        raise RowError(Dropped.WRONG_TYPE, f"`{column}` is {type(value).__name__}, not text")
    if not str(value).strip():
        raise RowError(Dropped.EMPTY)
    return str(value)


def _answers(row: ColumnGetter, fields: dict[str, str]) -> list[str]:
    if "answers" not in fields:
        return []
    value = row(fields["answers"])
    if isinstance(value, str) and value.lstrip().startswith("["):
        # A CSV cell can hold a list only as JSON.
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if value == []:
        raise RowError(Dropped.EMPTY)
    return [_text(one, fields["answers"]) for one in (value if type(value) is list else [value])]
