"""Where a source's files may lie: on disk, on S3, on the Hub, or wherever a plugin says.

`base.Location` is the interface, and `cuvee.spec.place.LOCATIONS` is the table of its kinds.
"""

from functools import cache

from cuvee.core.errors import SourceError
from cuvee.sources.locations.base import Entry, Listing, Location
from cuvee.spec.listing import S3Settings, SourceFile
from cuvee.spec.place import LOCATIONS, scheme_of
from cuvee.store.blobs import Blob

__all__ = ["Blob", "Entry", "Listing", "Location", "SourceFile", "location_at", "location_of"]


def location_at(uri: str, s3: S3Settings | None = None) -> Location:
    """The location that serves an address or a local path."""
    return _location_class(scheme_of(uri))(s3)


def location_of(file: SourceFile) -> Location:
    """The location that a listed file is read from."""
    return location_at(file.uri, file.s3)


@cache
def _location_class(scheme: str) -> type[Location]:
    hint = "install the package that adds it, with what it needs, wherever Cuvee runs"
    if scheme not in LOCATIONS:
        raise SourceError(f"no installed package can read `{scheme}://`", hint)
    try:
        loaded = LOCATIONS.load(scheme)
    except (ImportError, AttributeError) as error:
        raise SourceError(f"cannot load the location for `{scheme}://`: {error}", hint) from None
    if not (isinstance(loaded, type) and issubclass(loaded, Location)):
        hint = "its entry point must name a subclass of `cuvee.sources.locations.Location`"
        raise SourceError(f"what is registered for `{scheme}://` is not a location", hint)
    return loaded
