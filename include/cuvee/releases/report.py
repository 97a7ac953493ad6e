"""A release's page: `report.html`, and what the catalogue shows."""

from dataclasses import dataclass
from functools import cached_property

from cuvee.outputs.lookup import outputs_of_release
from cuvee.outputs.presentation import Summary, Usage
from cuvee.outputs.published import Release, RunInfo
from cuvee.releases.funnel import FunnelRow, funnel
from cuvee.releases.pages import render
from cuvee.releases.usage import usages
from cuvee.spec.findings import QualityReport, Rejected
from cuvee.spec.manifest import Manifest, SourceEntry


@dataclass(frozen=True)
class Report:
    manifest: Manifest
    quality: QualityReport
    rejected: dict[str, list[Rejected]]
    facts: RunInfo
    usages: list[Usage]
    """Empty for a build that was not published."""

    @property
    def summaries(self) -> list[Summary]:
        """The tables that the release's outputs add to the page."""
        outputs = outputs_of_release(self.manifest).values()
        return [summary for output in outputs if (summary := output.summary(self.manifest))]

    def funnel(self, source: SourceEntry) -> list[FunnelRow]:
        return funnel(self.manifest, source)

    def histogram(self, source: SourceEntry) -> list[tuple[int, int]]:
        """Documents for each doubling of length, on an axis that like sources share."""
        alike = [s.name for s in self.manifest.sources if bool(s.tokens) == bool(source.tokens)]
        used = [length for name in alike for length in self._lengths.get(name, ())]
        powers = range(min(used).bit_length() - 1, max(used).bit_length()) if used else ()
        return [(2**power, self._lengths.get(source.name, {}).get(2**power, 0)) for power in powers]

    @cached_property
    def _lengths(self) -> dict[str, dict[int, int]]:
        found: dict[str, dict[int, int]] = {}
        for row in self.quality.metrics.get("lengths", ()):
            found.setdefault(row["source"], {})[row["length"]] = row["documents"]
        return found


def report_of(release: Release) -> Report:
    parts = (release.quality(), release.rejected(), release.facts())
    return Report(release.manifest, *parts, usages(release))


def page_of(report: Report) -> bytes:
    return render("report.html", report=report).encode()


def report_html(release: Release) -> bytes:
    return page_of(report_of(release))
