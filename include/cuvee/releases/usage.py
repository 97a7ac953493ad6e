"""How to train on a release, in the words of each reader."""

import posixpath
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
    outputs, which = manifest.outputs, f'"{release.reference}", store={release.store.root!r}'
    if packs := manifest.files_of("packed", "train", suffix=".parquet"):
        pattern = uri(packs[0].path).rpartition("-")[0] + "-*.parquet"
        found.append(Usage("Megatron-Bridge's `packed_train_data_path`", pattern))
    if packs := manifest.files_of("packed", "train", suffix=".npy"):
        found.append(Usage("NeMo's `packed_train_data_path`", uri(packs[0].path)))
    if lines := manifest.files_of("jsonl"):
        found.append(Usage("NeMo's `dataset_root`", posixpath.dirname(uri(lines[0].path))))
    if path := metadataset_path(release):
        found.append(Usage("Energon's metadataset", uri(path)))
        call = f"energon_loader({which}, batch_size=8)"
    else:
        is_tuning = manifest.tokenizer and (outputs.packed or outputs.jsonl)
        call = f"{'FineTuning' if is_tuning else 'PreTraining'}DataModule.from_release({which})"
    return [*found, Usage("In Python", f"import cuvee.train\ndata = cuvee.train.{call}")]
