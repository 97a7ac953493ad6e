"""Lists the files of a source or an evaluation set, wherever it lies."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cuvee.config.blend_file import BlendFile
from cuvee.core.errors import SourceError
from cuvee.sources.locations import Listing
from cuvee.sources.locations.hub import client as hub_client
from cuvee.sources.locations.hub import listing as hub_listing
from cuvee.sources.media.attachments import with_attachments
from cuvee.sources.paths import list_paths
from cuvee.spec.listing import listing_digest
from cuvee.spec.lock import SourcePin, StepPin
from cuvee.spec.media import MediaKeys
from cuvee.spec.place import Place
from cuvee.store import Store


def list_place(
    store: Store,
    file: BlendFile,
    place: Place,
    pin: SourcePin | StepPin | None,
    commit_of: Callable[[str, str | None], hub_listing.DatasetCommit] = hub_listing.pin_dataset,
) -> Listing:
    """The files that `pin` stands for, or without one, the newest.

    Only the Hub keeps old versions. Elsewhere these are the files that are there now, and the
    caller compares them with the pin.
    """
    samples = _has_samples(place)
    if place.hf_dataset is None:
        paths = [file.locate(path) for path in place.path]
        listing = list_paths(paths, store.root, samples, place.s3_settings)
    elif pin and pin.commit and hub_client.is_offline():
        pinned_digest = pin.listing if isinstance(pin, SourcePin) else pin.content
        return _list_offline(store, place, pin.commit, pinned_digest)
    else:
        dataset = commit_of(place.hf_dataset, pin.commit if pin else place.revision)
        listing = hub_listing.list_online(store, place, dataset, samples)
    return _with_media(store, place, listing)


def _list_offline(store: Store, place: Place, commit: str, pinned_digest: str) -> Listing:
    """From the store or the Hugging Face cache. The lock's digest shows that nothing is missing."""
    with suppress(SourceError):
        listing = hub_listing.list_offline(store, place, commit, pinned_digest, _has_samples(place))
        listing = _with_media(store, place, listing)
        if listing_digest(listing.files) == pinned_digest:
            return listing
    raise SourceError(
        f"not all of dataset {place.hf_dataset} at {commit} is cached, and HF_HUB_OFFLINE is set",
        hub_client.OFFLINE_HINT,
    )


def _has_samples(place: Place) -> bool:
    """Whether it has a `sample_type`, and so may be tars or a folder of media."""
    return isinstance(place, MediaKeys) and place.shape is not None


def _with_media(store: Store, place: Place, listing: Listing) -> Listing:
    if isinstance(place, MediaKeys) and place.shape and place.shape.medium:
        return replace(listing, files=with_attachments(store, listing.files))
    return listing
