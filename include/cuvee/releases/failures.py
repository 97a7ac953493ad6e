"""What is kept of a build that failed its checks."""

from msgspec.structs import asdict

from cuvee.releases.catalog import RunFacts
from cuvee.releases.report import Report, page_of
from cuvee.spec.findings import QualityReport, Rejected
from cuvee.spec.manifest import Manifest
from cuvee.store import Store, keys
from cuvee.store.base import readable_json


class _Findings(QualityReport, frozen=True):
    rejected: dict[str, list[Rejected]]


def save_failure(
    store: Store,
    manifest: Manifest,
    quality: QualityReport,
    rejected: dict[str, list[Rejected]],
    facts: RunFacts,
) -> str:
    """Returns the key of its `quality.json`."""
    files = {
        "quality.json": readable_json(_Findings(**asdict(quality), rejected=rejected)),
        "report.html": page_of(Report(manifest, quality, rejected, facts, [])),
        "manifest.json": readable_json(manifest),
        # Last, because it is what readers look for.
        "run.json": readable_json(facts),
    }
    for name, data in files.items():
        store.put(keys.failure_file(manifest.blend, manifest.release, name), data)
    return keys.failure_file(manifest.blend, manifest.release, "quality.json")


def failures(store: Store, blend: str) -> dict[str, RunFacts]:
    """By the id that each would have had, newest first."""
    ids = store.children(f"{keys.REPORTS}/{blend}")
    found = (
        (one, store.cached(keys.failure_file(blend, one, "run.json"), RunFacts)) for one in ids
    )
    dated = [(one, facts) for one, facts in found if facts]
    return dict(sorted(dated, key=lambda pair: pair[1].built_at, reverse=True))


def failure_report(store: Store, blend: str, release: str) -> Report:
    def key(name: str) -> str:
        return keys.failure_file(blend, release, name)

    findings, facts = (
        store.load(key("quality.json"), _Findings),
        store.load(key("run.json"), RunFacts),
    )
    return Report(
        store.load(key("manifest.json"), Manifest), findings, findings.rejected, facts, []
    )
