"""What is kept of a build that failed its checks."""

from functools import partial

from msgspec.structs import asdict

from cuvee.core.threads import MANY_THREADS, read_ahead
from cuvee.outputs.published import RunInfo
from cuvee.releases.report import Report, page_of
from cuvee.spec.fields import RELEASE_ID
from cuvee.spec.findings import QualityReport, Rejected
from cuvee.spec.manifest import Manifest
from cuvee.store import Store, keys
from cuvee.store.base import readable_json


class _Findings(QualityReport, frozen=True):
    """A failed build's `quality.json`, which also holds its examples of dropped rows."""

    rejected: dict[str, list[Rejected]]


def save_failure(
    store: Store,
    manifest: Manifest,
    quality: QualityReport,
    rejected: dict[str, list[Rejected]],
    facts: RunInfo,
) -> str:
    """Keep the reports of a build that failed its checks, and give its `quality.json`'s key."""
    files = {
        "quality.json": readable_json(_Findings(**asdict(quality), rejected=rejected)),
        "report.html": page_of(Report(manifest, quality, rejected, facts, usages=[])),
        "manifest.json": readable_json(manifest),
        # Last, because it is what readers look for.
        "run.json": readable_json(facts),
    }
    for name, data in files.items():
        store.put(keys.failure_file(manifest.blend, manifest.release, name), data)
    if not facts.experiment:
        store.save(keys.last_failure(manifest.blend), manifest.release)
    return keys.failure_file(manifest.blend, manifest.release, "quality.json")


def standing_failure(store: Store, blend: str) -> str | None:
    """Give the id of the blend's last build, if it failed its checks. Experiments do not count."""
    release = store.load_if_sound(keys.last_failure(blend), str)
    # Its report may have been collected.
    return release if release and _run_info(store, blend, release) else None


def clear_standing_failure(store: Store, blend: str) -> None:
    """Record that the blend builds again. The failure's report stays."""
    store.delete(keys.last_failure(blend))


def failures(store: Store, blend: str) -> dict[str, RunInfo]:
    """List a blend's failed builds by the id that each would have had, newest first."""
    ids = list(filter(RELEASE_ID.fullmatch, store.children(f"{keys.REPORTS}/{blend}")))
    loaded = read_ahead(partial(_run_info, store, blend), ids, MANY_THREADS)
    dated = [(one, facts) for one, facts in zip(ids, loaded, strict=True) if facts]
    return dict(sorted(dated, key=lambda pair: pair[1].built_at, reverse=True))


def failure_report(store: Store, blend: str, release: str) -> Report:
    """Load what the page of a failed build shows."""

    def key(name: str) -> str:
        return keys.failure_file(blend, release, name)

    findings = store.load(key("quality.json"), _Findings)
    facts = store.load(key("run.json"), RunInfo)
    manifest = store.load(key("manifest.json"), Manifest)
    return Report(manifest, findings, findings.rejected, facts, usages=[])


def _run_info(store: Store, blend: str, release: str) -> RunInfo | None:
    return store.load_if_sound(keys.failure_file(blend, release, "run.json"), RunInfo)
