"""The store, the release and the user that a command works with."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cuvee.outputs.published import Release
    from cuvee.store import Store


def opened_store(store: str | None) -> Store:
    from cuvee.config.blend_file import store_uri
    from cuvee.store import open_store

    return open_store(store_uri(store))


def opened(reference: str, store: str | None) -> Release:
    from cuvee.releases.catalog import open_release

    return open_release(opened_store(store), reference)


def user_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
