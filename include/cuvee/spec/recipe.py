"""Everything, apart from the file itself, that decides what becomes of a source's rows."""

from typing import Any

from msgspec import Struct
from msgspec.structs import fields

from cuvee.spec.blend import Blend, LongConversations, ReasoningMode, Source, TextUnit
from cuvee.spec.media import SHAPES
from cuvee.spec.reasons import Changed

# Raise this when the same file and recipe would give other tokens or another ledger.
ALGORITHM = 1
# Says whether a row was written with reasoning `on` or `off`, as in Llama-Nemotron.
REASONING_COLUMN = "reasoning"
_NULLS = {
    "reasoning": Changed.NULL_REASONING,
    "system": Changed.NULL_SYSTEM,
    "tools": Changed.NULL_TOOLS,
}


class PinnedStep(Struct, frozen=True, omit_defaults=True):
    """A curation step, with content in place of whatever it named by location."""

    name: str
    settings: str
    """As canonical JSON, without defaults."""
    asset: str = ""
    """The name of its model or index in the cache."""
    version: str = ""
    """Only a team's own step has one."""
    columns: tuple[str, ...] = ()


class MinHash(Struct, frozen=True):
    bands: int
    rows: int
    words: int


class Records(Struct, frozen=True):
    """What a part keeps of each row for the JSONL output."""

    columns: tuple[str, ...]
    ranked: bool
    """Also what a curriculum sorts by."""


class Masks(Struct, frozen=True):
    reasoning: bool
    """Whether it is trained."""


class Samples(Struct, frozen=True):
    """How rows become Energon's samples."""

    sample_type: str
    fields: tuple[tuple[str, str], ...]
    key: str | None
    metadata: tuple[str, ...]
    max_pixels: int
    decode: bool

    @property
    def unmapped(self) -> list[str]:
        """Optional fields, which come from the columns of their names if there are such."""
        return [name for name in SHAPES[self.sample_type].optional if name not in dict(self.fields)]


class Recipe(Struct, frozen=True):
    """A field added later needs a default, so that older manifests open and keys hold."""

    tokenizer: str
    """The hash of the tokenizer snapshot. Empty if the blend has none."""
    content_field: str
    append_eod: bool | None
    strip_newlines: bool
    reasoning_content: ReasoningMode
    max_sequence_length: int
    max_record_size: int
    algorithm: int
    columns: tuple[tuple[str, str], ...] = ()
    text_documents: TextUnit = "line"
    long_conversations: LongConversations = "drop"
    quoted_cells: bool | None = None
    curation: tuple[PinnedStep, ...] = ()
    minhash: MinHash | None = None
    records: Records | None = None
    masks: Masks | None = None
    samples: Samples | None = None

    @property
    def is_tokenized(self) -> bool:
        return bool(self.tokenizer) and self.samples is None

    @property
    def has_media(self) -> bool:
        return bool(self.samples and SHAPES[self.samples.sample_type].medium)

    @property
    def identity(self) -> dict[str, Any]:
        """What enters keys and ids: every field that is not at its default."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    @property
    def optional_columns(self) -> list[tuple[str, Changed]]:
        """Mapped columns that a row can do without, each with the count of rows that lack it."""
        return [(name, _NULLS[key]) for key, name in self.columns if key in _NULLS]

    @property
    def curated_columns(self) -> list[str]:
        """What the steps and the JSONL output read, beside the content."""
        columns = [column for step in self.curation for column in step.columns]
        if self.records:
            columns += [*self.records.columns, *[REASONING_COLUMN] * self.records.ranked]
        return columns


def recipe_for(
    blend: Blend, source: Source, tokenizer: str, curation: tuple[PinnedStep, ...]
) -> Recipe:
    dedup, jsonl, masks = blend.dedup, blend.outputs.jsonl, blend.outputs.masks
    near = dedup if dedup and dedup.method == "near" else None
    records = Records(jsonl.columns if jsonl else (), blend.order == "curriculum")
    samples = None
    if source.sample_type:
        columns, limits = tuple(source.field_columns.items()), (source.max_pixels, source.decode)
        samples = Samples(source.sample_type, columns, source.key, source.metadata, *limits)
    return Recipe(
        tokenizer=tokenizer,
        content_field=source.content_field,
        append_eod=source.append_eod,
        strip_newlines=source.strip_newlines,
        reasoning_content=source.reasoning_content,
        max_sequence_length=source.max_sequence_length,
        max_record_size=source.max_record_size,
        algorithm=ALGORITHM,
        columns=tuple(source.columns.model_dump(exclude_none=True).items()),
        text_documents=source.text_documents,
        long_conversations=source.long_conversations,
        quoted_cells=source.quoted_cells,
        curation=curation,
        minhash=MinHash(near.bands, near.rows, near.words) if near else None,
        records=records if (jsonl or blend.outputs.energon) and not samples else None,
        samples=samples,
        masks=Masks(masks.reasoning) if masks else None,
    )
