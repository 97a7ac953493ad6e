"""`media`: limits on the size and length of an image, audio or video."""

import json

from cuvee.curation.sample import Sample
from cuvee.curation.step import RowStep, Verdict
from cuvee.spec.curation import MEASURES, Media


class MediaStep(RowStep[Media]):
    """A limit passes what has no such measure, as an image has no seconds."""

    needs_text = False
    reads_content = False

    def fact_settings(self) -> None:
        """None, because every measure is kept, whichever of them have limits."""

    def check(self, sample: Sample) -> str:
        return json.dumps([getattr(sample.medium, name, None) for name in MEASURES])

    def decide(self, result: str) -> Verdict:
        for name, value in zip(MEASURES, json.loads(result), strict=True):
            if value is None:
                continue
            least = getattr(self.settings, f"min_{name}")
            most = getattr(self.settings, f"max_{name}")
            if least and value < least:
                return f"min_{name}: {value:g}"
            if most and value > most:
                return f"max_{name}: {value:g}"
        return None
