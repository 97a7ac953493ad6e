"""How to train on a release, in the words of each reader."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from cuvee.formats.data_args import argument_file_name, megatron_arguments
from cuvee.releases.catalog import Release


@dataclass(frozen=True)
class Usage:
    title: str
    text: str


def metadataset_path(release: Release) -> str | None:
    files = release.manifest.files_of("energon", suffix="/metadataset.yaml")
    return files[0].path if files else None


def usages(release: Release) -> list[Usage]:
    manifest, uri, found = release.manifest, release.store.uri, []
    if arguments := megatron_arguments(manifest, release.folder):
        listing = f"{release.folder}/{argument_file_name(manifest)}"
        title = (
            f"Copy {listing} to the trainer. Give Megatron" if "://" in listing else "Give Megatron"
        )
        found.append(Usage(title, " \\\n".join(arguments)))
    store = json.dumps(release.store.root, ensure_ascii=False)
    outputs, which = manifest.outputs, f'"{release.reference}", store={store}'
    for reader, suffix in (("Megatron-Bridge", ".parquet"), ("NeMo", ".npy")):
        if lines := list(_packed_specs(release, suffix)):
            found.append(Usage(f"{reader}'s `PackedSequenceSpecs`", "\n".join(lines)))
    if files := manifest.files_of("jsonl"):
        found.append(Usage("NeMo's `dataset_root`", posixpath.dirname(uri(files[0].path))))
    if path := metadataset_path(release):
        found.append(Usage("Energon's metadataset", uri(path)))
        call = f"energon_loader({which}, batch_size=8)"
    else:
        is_tuning = manifest.tokenizer and (outputs.packed or outputs.jsonl)
        call = f"{'FineTuning' if is_tuning else 'PreTraining'}DataModule.from_release({which})"
    title = "In Python" + ", without the masks" * bool(outputs.masks and "PreTraining" in call)
    return [*found, Usage(title, f"import cuvee.train\ndata = cuvee.train.{call}")]


def _packed_specs(release: Release, suffix: str) -> Iterator[str]:
    wanted = [("train_data", "train", suffix), ("val_data", "valid", suffix)]
    for name, split, ending in wanted + [("metadata", "", ".jsonl")] * (suffix == ".npy"):
        if files := release.manifest.files_of("packed", split, suffix=ending):
            path = re.sub(r"-\d+\.idx\.parquet$", "-*.parquet", release.store.uri(files[0].path))
            yield f"packed_{name}_path={json.dumps(path, ensure_ascii=False)},"
