"""publish: the release's small files, then its manifest, then the `latest` pointer."""

from msgspec.structs import replace

from cuvee.config.lock_file import lock_text
from cuvee.core.errors import StoreError
from cuvee.core.threads import read_ahead
from cuvee.outputs.megatron import data_args
from cuvee.outputs.published import Release
from cuvee.parts.trust import require_same_trust
from cuvee.quality.drift import locations_digest
from cuvee.releases.catalog import MOVED
from cuvee.releases.failures import clear_standing_failure
from cuvee.releases.output_dir import copy_to_output_dir
from cuvee.releases.pointer import Latest, move_latest, now, read_latest
from cuvee.releases.report import report_html
from cuvee.spec.findings import QualityReport, unreadable_remark
from cuvee.spec.listing import ListedFile, listed
from cuvee.spec.manifest import Manifest
from cuvee.spec.requests import LatestOutcome, PartCounts, Result, TaskRef
from cuvee.stages.manifest import rejected_rows, run_info
from cuvee.stages.select import Selection
from cuvee.store import keys, leases
from cuvee.store.base import readable_json
from cuvee.store.runs import Run, open_run


def publish(task_ref: TaskRef) -> Result:
    run = open_run(task_ref)
    # Only `validate` writes these, and only for a release that passed.
    manifest, report = run.load("manifest", Manifest), run.load("quality", QualityReport)
    selection = run.load("selection", Selection)
    release = Release(run.store, manifest)
    for index, source in enumerate(manifest.sources):
        files = listed(run.files(index))
        if run.store.load_if_sound(keys.listing(source.listing), list[ListedFile]) != files:
            run.store.save(keys.listing(source.listing), files)
    # A run that waited longer than its claims last may have lost files to `cuvee gc`.
    if not all(read_ahead(run.store.stat, release.shared_files())):
        raise StoreError("some of the release's files were removed after validation", "build again")
    require_same_trust(run)
    if not run.store.stat(release.key("manifest.json")):
        _write_release(run, release, selection, report)
    latest = _move_pointer(run, manifest)
    if run.resolved.output_dir and latest in ("moved", "unchanged"):
        copy_to_output_dir(release, run.resolved.output_dir, run.resolved.config_text.encode())
    if not run.resolved.experiment:
        clear_standing_failure(run.store, manifest.blend)
    leases.finish(run.store, run.id)
    return Result(
        blend=manifest.blend,
        release=manifest.release,
        store=run.store.root,
        manifest=run.store.uri(release.key("manifest.json")),
        data_blend=run.store.uri(release.key("data_blend.txt")),
        engine=selection.engine,
        parts=_part_counts(run, selection),
        latest=latest,
        warnings=[*_warnings(run, release, selection), *report.findings("warning")],
    )


def _write_release(run: Run, release: Release, selection: Selection, report: QualityReport) -> None:
    store, manifest, resolved = run.store, release.manifest, run.resolved
    files = {
        "config.yaml": resolved.config_text.encode(),
        "blend.lock": lock_text(resolved.lock).encode(),
        "quality.json": readable_json(report),
        "rejected.json": readable_json(rejected_rows(run, selection)),
        "run.json": readable_json(run_info(run, selection)),
        **data_args.argument_files(manifest, store.uri),
    }
    for name, data in files.items():
        # A racing build writes equivalent files; the first of each stays.
        store.create(release.key(name), data)
    store.create(release.key("report.html"), report_html(release))
    # Last, because a release exists once its manifest does.
    store.create(release.key("manifest.json"), readable_json(manifest))


def _move_pointer(run: Run, manifest: Manifest) -> LatestOutcome:
    if run.resolved.experiment:
        return "experiment"
    store, blend, release, mover = run.store, manifest.blend, manifest.release, f"run {run.id}"
    latest, version = read_latest(store, blend)
    barred = latest.rolled_back_from if latest else []
    places = {"output_dir": run.resolved.output_dir, "locations": locations_digest(manifest)}
    if latest and latest.release == release:
        if (noted := replace(latest, **places)) != latest:
            move_latest(store, blend, noted, version)
    elif release in barred:
        return "rolled_back"
    else:
        pointer = replace(Latest(release, now(), mover, barred), **places)
        move_latest(store, blend, pointer, run.resolved.latest_version)
    latest, _ = read_latest(store, blend)
    if latest is None or latest.release != release:
        return "lost_race"
    # Read from the pointer, so that a retry of this step gives the same answer.
    return "moved" if latest.moved_by == mover else "unchanged"


def _part_counts(run: Run, selection: Selection) -> PartCounts:
    """Built: by this run, even past the cut. Reused: needed, and found in the cache."""
    built = {key for key, is_new in selection.parts.items() if is_new}
    for source in range(len(run.blend.sources)):
        planned = run.store.load_if_sound(keys.run_state(run.id, f"plan-{source}"), list[str]) or []
        built.update(key for key in planned if key not in selection.parts)
    return PartCounts(len(built), len(selection.parts.keys() - built))


def _warnings(run: Run, release: Release, selection: Selection) -> list[str]:
    warnings = run.resolved.warnings + selection.warnings
    for source, chosen in zip(release.manifest.sources, selection.sources, strict=True):
        if source.rows.unreadable:
            warnings.append(
                f"source `{source.name}` has {unreadable_remark(source.rows, chosen.rejected)}"
            )
    if not release.points_here():
        warnings.append(MOVED)
    return warnings
