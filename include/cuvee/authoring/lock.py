"""`cuvee lock`: writes down what a blend resolves to, or checks that it still does."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from cuvee.config.blend_file import BlendFile
from cuvee.config.lock_file import lock_path, lock_text, read_lock
from cuvee.core.errors import BlendError, abbreviate, suggest
from cuvee.spec.listing import listed
from cuvee.spec.lock import Lock
from cuvee.stages.pins import lock_hint, pin_blend, required_lock
from cuvee.store import Store, keys, open_store


class Locked(Struct, frozen=True):
    path: str
    changes: list[str]
    lock: Lock
    warnings: list[str]


def write_lock(store: Store, file: BlendFile, upgrade: Sequence[str] | None = None) -> Locked:
    """Existing pins stay, except those named in `upgrade`. An empty `upgrade` means all."""
    path = lock_path(file.path)
    old = read_lock(path)
    obeyed = old if upgrade is None else _without(file, old, upgrade)
    pinned = pin_blend(store, file, obeyed, upgrade or ())
    # With the listing at hand, a later error can name the file that changed.
    for pin, files in zip(pinned.lock.sources, pinned.files, strict=True):
        store.save(keys.listing(pin.listing), listed(files))
    new = pinned.lock
    if new != old:
        open_store(str(path.parent)).put(path.name, lock_text(new).encode())
    return Locked(str(path), _changes(old, new), new, pinned.warnings)


def _without(file: BlendFile, lock: Lock | None, names: Sequence[str]) -> Lock | None:
    """Sources keep their pins here, because `pin_blend` moves those that share a location."""
    sources = [source.name for source in file.blend.sources]
    known = [*sources, "tokenizer", *(pin.name for pin in (lock.curation if lock else ()))]
    for name in set(names) - set(known):
        raise BlendError(f"nothing called `{name}` is pinned", suggest(name, known, "pins"))
    if lock is None or not names:
        return None
    others = set(names) - set(sources)
    steps = [pin for pin in lock.curation if pin.name not in others]
    tokenizer = None if "tokenizer" in others else lock.tokenizer
    return replace(lock, tokenizer=tokenizer, curation=steps)


def check_lock(store: Store, file: BlendFile) -> Locked:
    """Fail if the lock does not fit the blend, or what it pins has changed or gone."""
    path = lock_path(file.path)
    lock = required_lock(file, path)
    locations = [source.location for source in file.blend.sources]
    if unused := [f"`{pin.name}`" for pin in lock.sources if pin.location not in locations]:
        raise BlendError(
            f"{path} pins {abbreviate(unused)}, which the blend no longer has", lock_hint(file)
        )
    return Locked(str(path), [], lock, pin_blend(store, file, lock).warnings)


def _changes(old: Lock | None, new: Lock) -> list[str]:
    found = []
    if new.tokenizer and (old is None or old.tokenizer != new.tokenizer):
        found.append(
            f"pinned the tokenizer at {(new.tokenizer.commit or new.tokenizer.sha256)[:12]}"
        )
    for pin in new.sources:
        before, state = old and old.pin_for(pin.location), (pin.commit or pin.listing)[:12]
        if not before:
            found.append(f"pinned {pin.name} at {state}")
        elif (before.commit, before.listing) != (pin.commit, pin.listing):
            found.append(
                f"moved {pin.name} from {(before.commit or before.listing)[:12]} to {state}"
            )
    found += [
        f"pinned the step {pin.name} at {pin.content[:12]}"
        for pin in new.curation
        if old is None or pin not in old.curation
    ]
    gone = [pin for pin in old.sources if not new.pin_for(pin.location)] if old else []
    return found + [f"dropped {pin.name}" for pin in gone]
