"""Opens the store or the release that a command's arguments name."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cuvee.outputs.published import Release
    from cuvee.store import Store


def opened_store(store: str | None) -> Store:
    """The store that `--store` names, or else CUVEE_STORE or `./store`."""
    from cuvee.config.blend_file import store_uri
    from cuvee.store import open_store

    return open_store(store_uri(store))


def opened(reference: str, store: str | None) -> Release:
    """The release that a RELEASE argument names."""
    from cuvee import api

    return api.open_release(reference, store=store).published
