"""`cuvee preview`: a source's first rows, through the same code that builds them."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import pairwise

import numpy as np
from msgspec import Struct

from cuvee.core.errors import source_context
from cuvee.curation.pipeline import Curated, curate
from cuvee.parts import ledger
from cuvee.parts.build import audited, example_of, tokenizer_of
from cuvee.releases.samples import described_sample
from cuvee.selection.dedup import duplicate_reason, key_columns, match_keys
from cuvee.selection.source_stats import matched
from cuvee.sources.peeking import peek
from cuvee.sources.readers.options import read_options
from cuvee.sources.readers.rows import RowBatch
from cuvee.spec.findings import Rejected
from cuvee.spec.listing import SourceFile
from cuvee.spec.reasons import RowError
from cuvee.store.runs import Run

_FILES_READ = 3


class Shown(Struct, frozen=True):
    file: str
    offset: int
    line: int | None
    tokens: int
    changed: list[str]
    text: str
    """Decoded from the ids, special tokens and all."""


class Preview(Struct):
    source: str
    rows_read: int
    dropped: dict[str, int]
    documents: list[Shown]
    rejected: list[Rejected]


def first_rows(run: Run, source: int) -> Iterator[tuple[SourceFile, RowBatch, int, Curated]]:
    """The start of a few files from across a source, each batch with the lines before it."""
    recipe, files = run.recipe(source), [file for file in run.files(source) if file.size]
    tokenizer = tokenizer_of(run)
    with source_context(run.blend.sources[source].name):
        for file in files[:: max(-(-len(files) // _FILES_READ), 1)]:
            lines = 0
            for batch in peek(run.store, file, read_options(recipe)):
                work = partial(curate, batch, recipe, run.store.root, tokenizer)
                yield file, batch, lines, audited(run, work)
                lines += batch.line_count


def preview_sources(run: Run, sources: list[int], count: int) -> list[Preview]:
    """Up to `count` documents, and as many rows for each reason to drop or change one."""
    seen: dict[object, str] = {}
    return [_preview(run, source, count, seen) for source in sources]


def _preview(run: Run, source: int, count: int, seen: dict[object, str]) -> Preview:
    found, changes = Preview(run.blend.sources[source].name, 0, {}, [], []), Counter[str]()
    for file, batch, lines, curated in first_rows(run, source):
        found.rows_read += len(batch)
        documents = curated.documents
        dropped = documents.dropped | _duplicates(run, found.source, file, batch, curated, seen)
        for row, (start, end) in enumerate(pairwise([0, *np.cumsum(documents.lengths).tolist()])):
            place = (file.name, int(batch.offsets[row]), lines + int(batch.lines[row]) or None)
            if error := dropped.get(row):
                found.dropped[error.reason] = found.dropped.get(error.reason, 0) + 1
                if found.dropped[error.reason] <= count:
                    example = example_of(batch, row, error, 0, lines)
                    found.rejected.append(
                        Rejected(error.reason, *place, example.detail, example.excerpt)
                    )
                continue
            changed = sorted(map(str, documents.changed.get(row, ())))
            if len(found.documents) < count or any(changes[how] < count for how in changed):
                changes.update(changed)
                text = _text(run, curated, row, documents.ids[start:end].tolist())
                found.documents.append(Shown(*place, end - start, changed, text))
    return found


def _text(run: Run, curated: Curated, row: int, ids: list[int]) -> str:
    if ids and (tokenizer := tokenizer_of(run)):
        return tokenizer.engine.reference.decode(ids)
    if "jsonl" in curated.sides:
        return curated.sides["jsonl"][row].decode().rstrip()
    payload = BytesIO(curated.sides["media"][row])
    parts = json.loads(curated.sides["contents"][row])
    return described_sample({name: payload.read(size) for name, size in parts[1]})


def _duplicates(
    run: Run,
    source: str,
    file: SourceFile,
    batch: RowBatch,
    curated: Curated,
    seen: dict[object, str],
) -> dict[int, RowError]:
    """Only among the rows previewed, which fit in memory."""
    if run.blend.dedup is None or any(s.join for s in run.blend.sources if s.name == source):
        return {}
    rows = ledger.part_rows(batch, curated.documents, 0, curated.columns)
    columns = {name: values.tolist() for name, values in key_columns(run.blend, rows).items()}
    found = {}
    for row in np.flatnonzero(ledger.kept(rows)).tolist():
        keys = [(key, *(columns[name][row] for name in key)) for key in match_keys(run.blend)]
        if first := next((seen[key] for key in keys if key in seen), None):
            found[row] = RowError(duplicate_reason(run.blend), first)
        for key in keys:
            seen.setdefault(key, matched(source, file.name, int(batch.offsets[row])))
    return found
