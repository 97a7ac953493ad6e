"""ModelOpt's names for its outputs, made unique where it would lose a file."""

import logging
from pathlib import PurePosixPath
from typing import Any

from cuvee.compat.outputs import Input
from cuvee.sources.locations.hub.listing import configs_and_splits
from cuvee.sources.names import is_compressed

log = logging.getLogger(__name__)


def file_inputs(files: dict[str, dict[str, Any]]) -> list[Input]:
    """An input for each file, given its name and its location in a blend's terms.

    A stem that is taken gets a number, such as `web-2`, which no other file has as its own.
    """
    stems = {name: _stem(name) for name in files}
    inputs: list[Input] = []
    for name, stem in stems.items():
        taken = {one.stem for one in inputs}
        copies = 1
        while stem in taken or (copies > 1 and stem in stems.values()):
            copies += 1
            stem = f"{stems[name]}-{copies}"
        if copies > 1:
            log.warning("%s shares its name with another file, so its output is %s_*", name, stem)
        inputs.append(Input(stem, files[name]))
    return inputs


def hub_inputs(
    dataset: str, config: str | None, split: str | None, revision: str | None = None
) -> list[Input]:
    """An input for each config and split of a dataset. None for either means all of them."""
    inputs = []
    for config_name, split_name in configs_and_splits(dataset, revision, config, split):
        stem = f"{dataset.replace('/', '--')}_{config_name}_{split_name}"
        location = {
            "hf_dataset": dataset,
            "revision": revision,
            "config": config_name,
            "split": split_name,
        }
        inputs.append(Input(stem, location))
    return inputs


def _stem(name: str) -> str:
    """A file's name without its format and compression: `web` for `data/web.jsonl.gz`."""
    path = PurePosixPath(name.replace("*", "all"))
    return PurePosixPath(path.stem).stem if is_compressed(name) else path.stem
