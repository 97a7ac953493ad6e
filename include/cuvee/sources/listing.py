"""Lists the files of a source or an evaluation set, wherever it lies."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cuvee.config.blend_file import BlendFile
from cuvee.core.errors import SourceError
from cuvee.core.hashing import digest
from cuvee.sources.locations.hub import client as hub_client
from cuvee.sources.locations.hub.listing import lacks_hash, list_dataset, pin_dataset
from cuvee.sources.media.attachments import with_attachments
from cuvee.sources.names import Listing
from cuvee.sources.paths import list_paths
from cuvee.spec.listing import ListedFile, SourceFile, listing_digest
from cuvee.spec.lock import SourcePin, StepPin
from cuvee.spec.media import MediaKeys
from cuvee.spec.place import Place
from cuvee.store import Store, keys
from cuvee.store.sealed import cache_value, cached_value


def list_place(
    store: Store,
    file: BlendFile,
    place: Place,
    pin: SourcePin | StepPin | None,
    commit_of: Callable[[str, str | None], tuple[str, str, str]] = pin_dataset,
) -> Listing:
    """The files that `pin` stands for, or without one, the newest."""
    if place.hf_dataset is None:
        locations = [file.locate(path) for path in place.path]
        listing = list_paths(locations, store.root, _has_samples(place), place.s3_settings)
        return _with_media(store, place, listing)
    if pin and pin.commit and hub_client.is_offline():
        pinned = pin.listing if isinstance(pin, SourcePin) else pin.content
        return _list_offline(store, place, place.hf_dataset, pin.commit, pinned)
    repo, commit, stated = commit_of(place.hf_dataset, pin.commit if pin else place.revision)
    listing = list_dataset(store, place, repo, commit, _has_samples(place))
    cache_value(store, _card_key(place.hf_dataset, commit), (repo, stated))
    return _with_media(store, place, replace(listing, license=stated))


def _list_offline(store: Store, place: Place, dataset: str, commit: str, pinned: str) -> Listing:
    """From the store or the Hugging Face cache. The lock's digest shows that nothing is missing."""
    repo, stated = cached_value(store, _card_key(dataset, commit), tuple[str, str]) or (dataset, "")
    stored = store.load_if_sound(keys.listing(pinned), list[ListedFile])
    listing = None
    with suppress(SourceError):
        if stored and not any(map(lacks_hash, stored)):
            root = f"hf://{repo}@{commit}"
            files = [SourceFile(f.name, f.size, f.identity, uri=f"{root}/{f.name}") for f in stored]
        else:
            files = list_dataset(store, place, repo, commit, _has_samples(place)).files
        listing = _with_media(store, place, Listing(files, commit=commit, license=stated))
    if listing is None or listing_digest(listing.files) != pinned:
        message = f"not all of dataset {dataset} at {commit} is cached, and HF_HUB_OFFLINE is set"
        raise SourceError(message, hub_client.OFFLINE_HINT)
    return listing


def _card_key(dataset: str, commit: str) -> str:
    """Where the store remembers a dataset's present name and its licence."""
    return keys.lookup(digest("card", dataset, commit))


def _has_samples(place: Place) -> bool:
    return isinstance(place, MediaKeys) and place.shape is not None


def _with_media(store: Store, place: Place, listing: Listing) -> Listing:
    if isinstance(place, MediaKeys) and place.shape and place.shape.medium:
        return replace(listing, files=with_attachments(store, listing.files))
    return listing
