"""What decoding shows of a row's image, audio or video, and the row as one of Energon's samples."""

import msgspec
import numpy as np

from cuvee.curation.media_samples import key_of, members_of
from cuvee.curation.sample import Sample
from cuvee.parts.batch import Batch
from cuvee.parts.contents import Contents
from cuvee.parts.facts.base import Fact, Found, Measurements
from cuvee.parts.tables import text_column, with_text
from cuvee.sources.media.decoding import Medium, examine
from cuvee.sources.media.loading import MEDIUM
from cuvee.spec.media import SHAPES
from cuvee.spec.recipe import FACT_VERSIONS, PinnedStep, Samples


class MediumFact(Fact):
    """A medium's format, size and length, which steps see as `sample.medium`."""

    reads_content = False

    def __init__(self, samples: Samples) -> None:
        # Any step may read it, so its settings and version are in the name of the whole folder.
        super().__init__("medium", "the decoding of media", settings=None)
        self._samples = samples

    def measure(self, contents: Contents, rows: list[int]) -> Measurements:
        measured, samples = Measurements(len(rows)), self._samples
        described = measured.columns["medium"] = text_column(len(rows))
        kind = str(SHAPES[samples.sample_type].medium)

        def decode(index: int, sample: Sample) -> None:
            medium = examine(sample.column(MEDIUM), kind, samples.max_pixels, samples.decode)
            described[index] = msgspec.json.encode(medium).decode()

        measured.measure_each(contents, rows, decode)
        return measured

    def apply(self, batch: Batch, found: Found) -> None:
        super().apply(batch, found)
        if batch.contents:
            for index, described in with_text(found.columns["medium"]).items():
                sample = batch.contents.sample(int(found.rows[index]))
                sample.medium = msgspec.json.decode(described, type=Medium)


class SampleFact(Fact):
    """A sample's members, back to back in the payload `media`, and their names in `contents`."""

    ledger_group = "sample"
    ledger_columns = {"contents_size": np.int64, "media_size": np.int64}  # noqa: RUF012

    def __init__(self, samples: Samples, column_editors: list[PinnedStep]) -> None:
        settings = (FACT_VERSIONS["sample"], samples, column_editors)
        super().__init__("sample", "Energon's samples", settings)
        self._samples = samples

    def measure(self, contents: Contents, rows: list[int]) -> Measurements:
        measured = Measurements(len(rows))
        listings, media = [b""] * len(rows), [b""] * len(rows)

        def gather(index: int, sample: Sample) -> None:
            as_read = contents.columns_as_read(rows[index])
            members = members_of(sample, as_read, self._samples)
            sizes = [(suffix, len(data)) for suffix, data in members.items()]
            listings[index] = msgspec.json.encode([key_of(as_read, self._samples), sizes])
            media[index] = b"".join(members.values())

        measured.measure_each(contents, rows, gather)
        measured.set_payload("contents", listings)
        measured.set_payload("media", media)
        return measured
