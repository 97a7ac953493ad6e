"""A blend's `output_dir`: where ModelOpt's users, and their training scripts, look for the data."""

import re
from contextlib import suppress

from cuvee.core.errors import BlendError
from cuvee.core.plain_yaml import LARGEST_FILE
from cuvee.outputs.megatron import data_args
from cuvee.outputs.published import Release
from cuvee.store import MissingKeyError, open_store

_BLEND = re.compile(rb"\bsources[\"']?\s*:")


def copy_to_output_dir(release: Release, output_dir: str, config: bytes) -> None:
    """Overwrite the folder's `data_blend.txt` and `config.yaml` with this release's."""
    target = open_store(output_dir)
    target.put("data_blend.txt", data_args.data_blend(release.manifest, release.store.uri).encode())
    target.put("config.yaml", config)


def require_replaceable(output_dir: str) -> None:
    """Refuse a folder whose `config.yaml` is not a blend.

    That is a common name in a training folder, and a build must not cost anyone their own.
    """
    target = open_store(output_dir)
    with suppress(MissingKeyError):
        # Without zeros, which UTF-16 puts between the letters.
        if not _BLEND.search(target.read("config.yaml", 0, LARGEST_FILE).replace(b"\0", b"")):
            message = f"{target.uri('config.yaml')} is not a blend, and would be overwritten"
            raise BlendError(message, "move that file, or choose another `output_dir`")
