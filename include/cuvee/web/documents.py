"""The document browser. Everything is read by range."""

import io
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response

from cuvee.outputs.published import Release
from cuvee.releases.documents import DocumentReader
from cuvee.releases.samples import described_sample, read_sample
from cuvee.releases.tracing import find_document
from cuvee.sources.media.decoding import IMAGE_FORMATS, pillow
from cuvee.spec.manifest import SPLITS, Shard, SourceEntry
from cuvee.spec.media import SHAPES
from cuvee.web.access import VisitDep
from cuvee.web.responses import HEADERS, page

router = APIRouter(prefix="/blends/{blend}/releases/{release}")
Number = Annotated[int, Query(ge=0)]

TOKENS_A_PAGE, _CHARACTERS_SHOWN, _THUMBNAILS = 2000, 100_000, 12


@dataclass(frozen=True)
class Position:
    release: Release
    index: int
    source: SourceEntry
    split: str
    number: int

    @property
    def count(self) -> int:
        return self.source.documents_in(self.split)

    @property
    def has_images(self) -> bool:
        samples = self.source.recipe.samples
        return bool(samples and SHAPES[samples.sample_type].medium == "image")

    @property
    def neighbours(self) -> range:
        first = self.number - self.number % _THUMBNAILS
        return range(first, min(first + _THUMBNAILS, self.count))


def _position(
    visit: VisitDep,
    release: str,
    source: Number = 0,
    split: Literal["train", "valid", "test"] = "train",
    number: Number = 0,
) -> Position:
    found = visit.release(release)
    if source >= len(found.manifest.sources):
        raise HTTPException(404, "The release has no such source.")
    entry = found.manifest.sources[source]
    # The form keeps its number when another source is chosen, which may have fewer.
    return Position(found, source, entry, split, max(min(number, entry.documents_in(split) - 1), 0))


PositionDep = Annotated[Position, Depends(_position)]


@router.get("/documents")
def document(visit: VisitDep, at: PositionDep, token: Number = 0) -> Response:
    values: dict[str, Any] = {"trace": None, "tokens": None, "text": None}
    if at.count:
        group, row = find_document(at.release, at.source, at.split, at.number)
        values["trace"] = trace = group.trace(row)
        if place := group.place(row):
            values |= _tokens(at, *place, min(token, trace.tokens - 1))
        else:
            sample = read_sample(at.release, at.source, at.split, at.number)
            text = described_sample(sample.parts)
            values["text"] = text[:_CHARACTERS_SHOWN] + "…" * (len(text) > _CHARACTERS_SHOWN)
    return page("document.html", visit=visit, at=at, splits=SPLITS, **values)


def _tokens(at: Position, shard: Shard, number: int, first: int) -> dict[str, Any]:
    reader, within = DocumentReader(at.release), slice(first, first + TOKENS_A_PAGE)
    ids = reader.ids(shard, number, within)
    trained = reader.trained(at.source, shard, number, within)
    tokens = zip(ids, reader.pieces(ids), trained or [False] * len(ids), strict=True)
    return {
        "tokens": list(tokens),
        "first": first,
        "step": TOKENS_A_PAGE,
        "has_mask": bool(trained),
    }


@router.get("/rejected")
def rejected(visit: VisitDep, at: PositionDep) -> Response:
    examples = at.release.rejected().get(at.source.name, [])
    return page("rejected.html", visit=visit, at=at, examples=examples)


@router.get("/thumbnail")
def thumbnail(at: PositionDep, size: Annotated[int, Query(ge=16, le=640)] = 184) -> Response:
    """Drawn anew, so that no byte of the corpus reaches the browser as a file."""
    if not (at.has_images and at.count):
        raise HTTPException(404, "That sample has no image.")
    data = next(iter(read_sample(at.release, at.source, at.split, at.number).parts.values()))
    file = io.BytesIO()
    try:
        image = pillow().open(io.BytesIO(data), formats=IMAGE_FORMATS)
        image.draft("RGB", (size, size))
        image = image.convert("RGB")
        image.thumbnail((size, size))
        image.info.clear()
        image.save(file, "JPEG", quality=85)
    except (OSError, ValueError, SyntaxError):
        raise HTTPException(404, "That image cannot be decoded.") from None
    return Response(file.getvalue(), media_type="image/jpeg", headers=HEADERS)
