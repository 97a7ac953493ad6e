"""Finds a misspelt `where` column before a whole source is read only to be dropped."""

import json
from collections.abc import Iterator

from cuvee.core.errors import SourceError, nearest, source_context, suggest
from cuvee.core.units import MIB, counted
from cuvee.sources.cuts import content_size, parts_in_sampled_order, split_info
from cuvee.sources.peeking import column_names, peek
from cuvee.sources.readers.options import read_options
from cuvee.sources.readers.rows import RowBatch
from cuvee.sources.reading import read_part
from cuvee.spec.listing import SourceFile
from cuvee.spec.recipe import Recipe
from cuvee.store.runs import Run

_FEW_FILES, _MANY_FILES = 3, 100
_SAMPLE_SIZE = 32 * MIB


def require_where_columns(run: Run, source: int) -> None:
    """A column may be in only some files or rows, so look all over the source before refusing."""
    missing = _needed_columns(run.recipe(source))
    files = [file for file in run.files(source) if file.size] if missing else []
    if not files:
        return
    options, rows = read_options(run.recipe(source)), 0

    def is_any_missing(batches: Iterator[RowBatch]) -> bool:
        nonlocal rows
        for batch in batches:
            rows += len(batch) - len(batch.errors)
            missing.difference_update([name for name in missing if _has_value(batch, name)])
            if not missing:
                break
        return bool(missing)

    def starts_of(chosen: list[SourceFile]) -> Iterator[RowBatch]:
        return (batch for file in chosen for batch in peek(run.store, file, options))

    with source_context(run.blend.sources[source].name):
        few = _spread(files, _FEW_FILES)
        if not is_any_missing(starts_of(few)) or not is_any_missing(_sample(run, source, few)):
            return
        present = [name for name in column_names(run.store, few[0], options) if name not in missing]
        is_typo = any(nearest(name, present) for name in missing)
        if not is_typo and not is_any_missing(starts_of(_spread(files, _MANY_FILES))):
            return
        # With no readable row, the build has a better error to give.
        if rows:
            name = min(missing, key=lambda name: (not nearest(name, present), name))
            raise SourceError(
                f"`where` needs the column `{name}`, which none of {counted(rows, 'row')} from "
                "across the source has",
                f"{suggest(name, present, 'columns')}\n"
                "      If it is only rare, add `exists: true` to its condition",
            )


def _needed_columns(recipe: Recipe) -> set[str]:
    """Those without which every row is dropped. `exists` says that a column may be absent."""
    steps = (json.loads(step.settings) for step in recipe.curation if step.name == "where")
    return {name for step in steps for name, condition in step.items() if "exists" not in condition}


def _has_value(batch: RowBatch, column: str) -> bool:
    return any(value is not None for value in batch.column(column))


def _spread(files: list[SourceFile], count: int) -> list[SourceFile]:
    """Evenly, with the first and the last."""
    places = {step * (len(files) - 1) // (count - 1) for step in range(count)}
    return [files[place] for place in sorted(places)]


def _sample(run: Run, source: int, files: list[SourceFile]) -> Iterator[RowBatch]:
    """Rows from all over these files, or all their rows if they are small."""
    options, size = read_options(run.recipe(source)), 0.0
    split_infos = [split_info(run.store, file) for file in files]
    for part in parts_in_sampled_order(files, split_infos, 0, len(files)):
        for batch in read_part(run.store, part, options):
            yield batch
            size += batch.share * content_size(part.file)
            if size > _SAMPLE_SIZE:
                return
