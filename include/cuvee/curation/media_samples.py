"""A row as one of Energon's samples: first its text and hash, and after the steps, its members."""

import json
import math
from contextlib import suppress
from typing import Any

import msgspec
from xxhash import xxh3_64, xxh3_64_digest, xxh3_128_digest

from cuvee.curation.records import as_json, null_label
from cuvee.curation.sample import Sample
from cuvee.sources.conversations.layouts import ColumnGetter
from cuvee.sources.media.loading import MEDIUM
from cuvee.spec.media import SHAPES
from cuvee.spec.reasons import Dropped, RowError
from cuvee.spec.recipe import Samples


def text_and_hash(row: ColumnGetter, recipe: Samples) -> tuple[str, bytes]:
    """A row's caption or question, which may be empty, and the hash of all its content."""
    shape, fields = SHAPES[recipe.sample_type], _fields(row, recipe)
    text_column = fields.get(shape.text or "")
    text = _text(row(text_column), text_column) if text_column else ""
    # A row without its key is dropped now, before its medium is decoded.
    key_of(row, recipe)
    data = row(MEDIUM) if shape.medium else b""
    return text, _hash(data, text, _answers(row, fields))


def key_of(row: ColumnGetter, recipe: Samples) -> str | None:
    """The sample's name in its tar, if the source says which column holds that."""
    return _text(row(recipe.key), recipe.key) if recipe.key else None


def members_of(sample: Sample, row: ColumnGetter, recipe: Samples) -> dict[str, bytes]:
    """The files of a curated sample, by suffix. `row` gives the columns as they were read."""
    fields, members = _fields(row, recipe), {}
    if sample.medium:
        members[sample.medium.suffix] = row(MEDIUM)
    if SHAPES[recipe.sample_type].text in fields:
        members["txt"] = _text(sample.text, "text").encode()
    # Through the sample, so that redaction reaches these too.
    more = {name: sample.column(name) for name in recipe.metadata}
    sample.changes.update(null_label(name, "metadata") for name in more if more[name] is None)
    if "answers" in fields:
        more["answers"] = _answers(sample.column, fields)
    elif more and "answers" in recipe.unmapped:
        more["answers"] = None
    if more:
        members["json"] = as_json(more)
    return members


def _fields(row: ColumnGetter, recipe: Samples) -> dict[str, str]:
    """The column of each field that this row has."""
    present = {name: name for name in recipe.unmapped if not _is_missing(row(name))}
    return dict(recipe.fields) | present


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
