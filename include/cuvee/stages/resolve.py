"""resolve: pin every input, and open a run. Nothing after this asks what is newest."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from cuvee.config.blend_file import BlendFile, load_blend, with_overrides
from cuvee.config.lock_file import lock_path
from cuvee.core.errors import BlendError, StoreError, abbreviate, require_utf8
from cuvee.core.threads import call_for_each
from cuvee.outputs.megatron.data_args import require_nameable
from cuvee.parts.encoding import summary_of
from cuvee.parts.folders import cache_folders
from cuvee.quality.judge import expect_new_release
from cuvee.releases.output_dir import require_replaceable
from cuvee.releases.pointer import read_latest
from cuvee.selection.takedowns.listed import save_list
from cuvee.spec.lock import FIRST_FORMAT, Lock
from cuvee.spec.manifest import TokenizerEntry
from cuvee.spec.requests import Request, TaskRef
from cuvee.stages.after import save_lineage
from cuvee.stages.against import hold_releases
from cuvee.stages.blend_checks import blend_warnings, check_expectations_once, require_visible
from cuvee.stages.moved_sources import read_lock_here
from cuvee.stages.pins import not_covered, pin_blend, required_lock
from cuvee.store import Store, keys, leases, open_store
from cuvee.store.runs import Resolved, Run, TokenizerDigests, open_run


def resolve(request: Request, written: BlendFile | None = None) -> TaskRef:
    """Open a run. `written` stands in for the request's file, for a blend made in memory."""
    written = written or load_blend(request.blend)
    file = with_overrides(written, request.target_tokens, request.weights, request.seed)
    store, run = open_store(file.store_uri(request.store)), uuid.uuid4().hex
    if request.shared_folders is not None:
        require_visible(file, store.root, request.shared_folders)
    if request.publishes:
        require_utf8(store.root, StoreError)
    if request.publishes and file.blend.tokenizer:
        require_nameable(store.root)
    if request.publishes and file.blend.output_dir:
        require_utf8(file.locate(file.blend.output_dir), BlendError)
        require_replaceable(file.locate(file.blend.output_dir))
    check_expectations_once(store, file.blend)
    try:
        if request.publishes:
            store.require_conditional_writes(keys.run_state(run, "probe"))
        with leases.Heartbeat(store, run):
            resolved = _resolve(store, run, file, request, file is not written)
        store.save(keys.run_state(run, "resolved"), resolved)
    except BaseException:
        leases.forget(store, run)
        raise
    return TaskRef(store.root, run)


@contextmanager
def temporary_run(request: Request, written: BlendFile | None = None) -> Iterator[Run]:
    """A run whose stages no one will retry, so that it lives for the block and no longer."""
    run = open_run(resolve(request, written))
    try:
        with leases.Heartbeat(run.store, run.id):
            yield run
    finally:
        leases.forget(run.store, run.id)


def _resolve(
    store: Store, run: str, file: BlendFile, request: Request, experiment: bool
) -> Resolved:
    blend = file.blend
    lock, warnings = _lock_to_obey(store, file, request)
    if lock is None and not request.publishes:
        # A drop-in has no lock to hold its layout still, so it always has the first.
        lock = Lock(FIRST_FORMAT, tokenizer=None, sources=[])
    latest_version = read_latest(store, blend.name)[1]
    if request.publishes and latest_version is None:
        expect_new_release()
    # All of them, because a snapshot, a model or a list of media has no name until it is made.
    is_curated = any(blend.steps_of(source) or source.sample_type for source in blend.sources)
    whole_folders = [keys.TOKENIZERS]
    if is_curated or blend.attributes:
        whole_folders.append(keys.RAW)
    leases.lease(store, run, whole_folders)
    held_sources = hold_releases(store, run, blend)
    warnings += [*file.warnings, *blend_warnings(blend)]
    refreshed = [source.name for source in blend.sources] if request.refresh else []
    pinned = pin_blend(store, file, lock, refreshed)
    save_list(store, run, file, pinned.files)
    sources = list(zip(pinned.recipes, pinned.files, strict=True))
    warnings += save_lineage(store, run, blend, held_sources, sources)
    pin, needed = pinned.lock.tokenizer, []
    states = {keys.run_state(run, f"files-{n}"): files for n, files in enumerate(pinned.files)}
    call_for_each(lambda key: store.save(key, states[key]), states)
    for recipe, files in sources:
        needed += cache_folders(files, recipe)
    listings = [keys.unit(keys.listing(source.listing)) for source in pinned.lock.sources]
    leases.lease(store, run, needed + listings)
    tokenizer, digests = None, TokenizerDigests()
    if pin and blend.tokenizer:
        summary = summary_of(store, pin.sha256)
        tokenizer = TokenizerEntry(
            blend.tokenizer, pin.commit, pin.sha256, summary.vocab_size, summary.eod_id
        )
        digests = summary.digests
    return Resolved(
        blend=blend.model_dump(mode="json", exclude_defaults=True),
        config_text=file.text,
        output_dir=blend.output_dir and file.locate(blend.output_dir),
        lock=pinned.lock,
        recipes=pinned.recipes,
        tokenizer=tokenizer,
        experiment=experiment or bool(request.label),
        label=request.label,
        licenses=pinned.licenses,
        accept_drift=request.accept_drift,
        requested_by=request.requested_by,
        latest_version=latest_version,
        warnings=warnings + pinned.warnings,
        digests=digests,
        # An experiment's blend is written out anew, without variables.
        written={} if experiment else file.written,
    )


def _lock_to_obey(store: Store, file: BlendFile, request: Request) -> tuple[Lock | None, list[str]]:
    """The blend's lock if it has one, and a warning if that covers only some of it."""
    path = lock_path(file.path)
    if request.locked and request.refresh:
        raise BlendError("`--locked` and `--refresh` ask for opposite things", "give only one")
    lock = required_lock(store, file, path) if request.locked else read_lock_here(store, file, path)
    missing = not_covered(file, lock) if lock else []
    if not missing:
        return lock, []
    return lock, [f"{path} does not cover {abbreviate(missing)}; taking the newest"]
