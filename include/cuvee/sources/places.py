"""Lists the files of a source or an evaluation set, wherever it lies."""

from collections.abc import Callable
from dataclasses import replace

from cuvee.sources.attachments import with_attachments
from cuvee.sources.hub_listing import list_dataset, pin_dataset
from cuvee.sources.names import Listing
from cuvee.sources.paths import list_paths
from cuvee.spec.loading import BlendFile
from cuvee.spec.media import MediaKeys
from cuvee.spec.place import Place
from cuvee.store import Store


def list_place(
    store: Store,
    file: BlendFile,
    place: Place,
    commit: str | None,
    commit_of: Callable[[str, str | None], tuple[str, str, str]] = pin_dataset,
) -> Listing:
    shape = place.shape if isinstance(place, MediaKeys) else None
    if place.hf_dataset is None:
        listing = list_paths([file.locate(path) for path in place.path], store.root, bool(shape))
    else:
        repo, commit, stated = commit_of(place.hf_dataset, commit or place.revision)
        listing = replace(list_dataset(store, place, repo, commit, bool(shape)), license=stated)
    if shape and shape.medium:
        return replace(listing, files=with_attachments(store, listing.files))
    return listing
