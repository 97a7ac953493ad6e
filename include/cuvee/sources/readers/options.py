"""What a reader needs to know of a source's recipe."""

from dataclasses import dataclass, replace

from cuvee.core.errors import SourceError, abbreviate, suggest
from cuvee.sources.conversations.layouts import content_columns, wanted_columns
from cuvee.sources.media.field_paths import columns_of
from cuvee.spec.blend import TextUnit
from cuvee.spec.media import SHAPES
from cuvee.spec.recipe import Recipe


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...]
    """Every column worth reading, the content first."""
    content_columns: tuple[str, ...]
    """A file with a schema must have one of these."""
    longest: int
    text_documents: TextUnit
    quoted_cells: bool | None = None
    field_paths: tuple[str, ...] = ()
    """Only a source of samples has these: all that its recipe asks of a row."""
    medium: str = ""
    """The accessor that gives the image, audio or video."""
    binary: tuple[str, ...] = ()
    """The columns whose bytes are not text."""


def read_options(recipe: Recipe) -> ReadOptions:
    options = ReadOptions(
        wanted_columns(recipe),
        content_columns(recipe),
        recipe.max_record_size,
        recipe.text_documents,
        recipe.quoted_cells,
    )
    if (samples := recipe.samples) is None:
        return options
    fields = dict(samples.fields)
    medium = fields.get(SHAPES[samples.sample_type].medium or "", "")
    named = (*fields.values(), *samples.unmapped, samples.key, *samples.metadata)
    named += tuple(recipe.curated_columns)
    field_paths = tuple(dict.fromkeys(filter(None, named)))
    return replace(
        options,
        columns=columns_of(*field_paths),
        content_columns=columns_of(field_paths[0]),
        field_paths=field_paths,
        medium=medium,
        binary=columns_of(medium) if medium else (),
    )


def present_columns(names: list[str], options: ReadOptions, origin: str) -> list[str]:
    if not set(options.content_columns) & set(names):
        raise missing_column(origin, options, names)
    for column in options.columns:
        if names.count(column) > 1:
            raise repeated_column(origin, column)
    return [column for column in options.columns if column in names]


def repeated_column(origin: str, column: str) -> SourceError:
    return SourceError(f"{origin} has two columns named `{column}`", "rename one of them")


def missing_column(origin: str, options: ReadOptions, names: list[str]) -> SourceError:
    wanted = options.columns[0]
    message = f"{origin} has no column `{wanted}`; it has {abbreviate(names, 30)}"
    key = "`fields`" if options.field_paths else "`content_field` (or `--json_keys`)"
    return SourceError(message, f"set {key}; " + suggest(wanted, names, "columns"))
