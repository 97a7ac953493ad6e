"""One pass over a part, from bytes to tokens and a ledger."""

import io
import json
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np
import xxhash

from cuvee.core.errors import abbreviate, source_context
from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.core.secrets import excerpt
from cuvee.curation.pipeline import curate
from cuvee.parts import ledger, metadata, trust
from cuvee.parts.metadata import Example, PartFiles, PartMetadata
from cuvee.sources.cuts import Part
from cuvee.sources.readers.options import read_options
from cuvee.sources.readers.rows import RowBatch
from cuvee.sources.reading import read_part
from cuvee.spec.reasons import Dropped, RowError
from cuvee.store.runs import Run
from cuvee.store.sealed import retry_on_corruption
from cuvee.tokens.engine import GuardedEncoder, MismatchError
from cuvee.tokens.snapshot import load_snapshot
from cuvee.tokens.tokenizer import Tokenizer

log = logging.getLogger(__name__)
T = TypeVar("T")


# The last one used, by its hash: loading takes seconds and hundreds of MiB, whatever the store.
_loaded: dict[str, Tokenizer] = {}


def tokenizer_of(run: Run) -> Tokenizer | None:
    if run.resolved.tokenizer is None:
        return None
    sha256 = run.resolved.tokenizer.sha256
    if sha256 not in _loaded:
        _loaded.clear()
        _loaded[sha256] = Tokenizer(load_snapshot(run.store, sha256))
    return _loaded[sha256]


def encoder_of(run: Run) -> GuardedEncoder | None:
    tokenizer = tokenizer_of(run)
    if tokenizer is None:
        return None
    is_caught = trust.fastokens_version() in trust.distrusted_versions(run)
    return GuardedEncoder(
        tokenizer.engine, trust.CAUGHT if is_caught else tokenizer.engine.why_slow
    )


def audited(run: Run, work: Callable[[GuardedEncoder | None], T]) -> T:
    """Do some encoding, and do it again with the reference if the audit catches fastokens."""
    try:
        return work(encoder_of(run))
    except MismatchError:
        log.warning("%s; all that it tokenized will be done again, slowly", trust.CAUGHT)
        trust.distrust_fastokens(run)
        return work(encoder_of(run))


def build_part(
    run: Run, source: int, part: Part, advance: ProgressCallback = no_progress
) -> PartMetadata:
    write = partial(_write, run, source, part, advance)
    with source_context(run.blend.sources[source].name, part.file.name):
        return retry_on_corruption(partial(audited, run, write))


def _write(
    run: Run, source: int, part: Part, advance: ProgressCallback, encoder: GuardedEncoder | None
) -> PartMetadata:
    recipe, tokenizer = run.recipe(source), tokenizer_of(run)
    key, dtype = metadata.part_key(part, recipe), run.token_dtype
    ledger_file, examples, seen = io.BytesIO(), list[Example](), Counter[str]()
    rows = lines = tokens = 0
    with (
        PartFiles(run.store, key) as files,
        ledger.LedgerWriter(ledger_file, ledger.PART_SCHEMA) as ledger_writer,
    ):
        for batch in read_part(run.store, part, read_options(recipe)):
            curated = curate(batch, recipe, run.store.root, tokenizer, encoder)
            documents, columns = curated.documents, dict(curated.columns)
            files.write("bin", documents.ids.astype(dtype).view(np.uint8).data)
            if documents.masks is not None:
                files.write("mask", documents.masks.data)
            for suffix, items in curated.sides.items():
                files.write(suffix, memoryview(b"".join(items)))
                columns[f"{suffix}_size"] = np.fromiter(map(len, items), np.int64, len(items))
            ledger_writer.add(ledger.part_rows(batch, documents, lines, columns))
            for row, error in sorted(documents.dropped.items()):
                seen[error.reason] += 1
                if seen[error.reason] <= metadata.EXAMPLES_PER_REASON:
                    examples.append(example_of(batch, row, error, rows, lines))
            rows, lines = rows + len(batch), lines + batch.line_count
            tokens += len(documents.ids)
            advance(int(batch.share * part.file.size), len(documents.ids))
    run.store.put(f"{key}.parquet", ledger_file.getbuffer())
    hashes = files.hashes()
    receipt = PartMetadata(
        built_by=run.id,
        rows=rows,
        lines=lines,
        tokens=tokens,
        token_hashes=hashes.pop("bin", []),
        ledger_hash=xxhash.xxh3_128_hexdigest(ledger_file.getbuffer()),
        why_slow=encoder.why_slow if encoder else None,
        fallback_documents=encoder.fallback_documents if encoder else 0,
        examples=examples,
        side_hashes=hashes,
        fastokens=trust.fastokens_version(),
    )
    metadata.save_receipt(run.store, part, recipe, receipt)
    return receipt


def example_of(batch: RowBatch, row: int, error: RowError, rows: int, lines: int) -> Example:
    detail = error.detail
    raw = "" if error.reason == Dropped.RECORD_TOO_LARGE else batch.raw(row)
    if error.reason == Dropped.MISSING_FIELD and not detail:
        with suppress(ValueError, AttributeError, RecursionError):
            present = [key for key, value in json.loads(raw).items() if value is not None]
            detail = f"its columns are {abbreviate(present, 20) or 'all null'}"
    offset, line = int(batch.offsets[row]), lines + int(batch.lines[row])
    return Example(rows + row, offset, line, error.reason, excerpt(detail), excerpt(raw))
