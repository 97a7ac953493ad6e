"""The steps whose rules are plain functions of their settings and a sample."""

import json
from collections.abc import Callable
from functools import cached_property

from cuvee.curation.assets import INDEX, read_asset
from cuvee.curation.filters import conversations, gopher, web
from cuvee.curation.filters.decontaminate import decontaminator
from cuvee.curation.filters.language import language_filter
from cuvee.curation.sample import Sample
from cuvee.curation.step import RowStep, Verdict
from cuvee.spec import curation as spec
from cuvee.spec.recipe import REASONING_COLUMN


class ReasoningFormatStep(RowStep[spec.ReasoningFormat]):
    @classmethod
    def columns_for(cls, settings: spec.ReasoningFormat) -> tuple[str, ...]:
        return (REASONING_COLUMN,)

    def check(self, sample: Sample) -> Verdict:
        return conversations.reasoning_format(self.settings, sample)


class TurnOrderStep(RowStep[spec.TurnOrder]):
    def check(self, sample: Sample) -> Verdict:
        return conversations.turn_order(self.settings, sample)


class ToolCallsStep(RowStep[spec.ToolCalls]):
    def check(self, sample: Sample) -> Verdict:
        return conversations.tool_calls(self.settings, sample)


class GopherQualityStep(RowStep[spec.GopherQuality]):
    def check(self, sample: Sample) -> Verdict:
        return gopher.quality(self.settings, sample)


class GopherRepetitionStep(RowStep[spec.GopherRepetition]):
    def check(self, sample: Sample) -> Verdict:
        return gopher.repetition(self.settings, sample)


class C4Step(RowStep[spec.C4]):
    def check(self, sample: Sample) -> Verdict:
        return web.c4(self.settings, sample)


class FineWebStep(RowStep[spec.FineWeb]):
    def check(self, sample: Sample) -> Verdict:
        return web.fineweb(self.settings, sample)


class LanguageStep(RowStep[spec.Language]):
    def check(self, sample: Sample) -> Verdict:
        return self._check(sample)

    @cached_property
    def _check(self) -> Callable[[Sample], Verdict]:
        return language_filter(self.settings, read_asset(self.store, self.pinned.asset))


class DecontaminateStep(RowStep[spec.Decontaminate]):
    def check(self, sample: Sample) -> Verdict:
        return self._check(sample)

    @cached_property
    def _check(self) -> Callable[[Sample], Verdict]:
        name = json.loads(self.pinned.settings)["name"]
        return decontaminator(name, read_asset(self.store, self.pinned.asset, INDEX))
