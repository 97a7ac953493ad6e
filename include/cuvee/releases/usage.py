"""How to train on a release, in the words of each reader."""

import posixpath
from dataclasses import dataclass

from cuvee.outputs import bridge
from cuvee.outputs.megatron.data_args import argument_file_name, megatron_arguments
from cuvee.outputs.published import Release


@dataclass(frozen=True)
class Usage:
    title: str
    text: str
    is_python: bool = False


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
        found += _for_bridge(release)
    store = bridge.literal(release.store.root)
    outputs, which = manifest.outputs, f'"{release.reference}", store={store}'
    if outputs.packed and "npy" in outputs.packed.format:
        specs = bridge.pack_arguments(release, outputs.packed, "npy")
        lines = [f"{name}={value}," for name, value in specs.items()]
        found.append(Usage("NeMo's `PackedSequenceSpecs`", "\n".join(lines)))
    if files := manifest.files_of("jsonl"):
        found.append(Usage("NeMo's `dataset_root`", posixpath.dirname(uri(files[0].path))))
    if path := metadataset_path(release):
        found.append(Usage("Energon's metadataset", uri(path)))
        call = f"energon_loader({which}, batch_size=8)"
    else:
        is_tuning = manifest.tokenizer and (outputs.packed or outputs.jsonl)
        call = f"{'FineTuning' if is_tuning else 'PreTraining'}DataModule.from_release({which})"
    title = "In Python" + ", without the masks" * bool(outputs.masks and "PreTraining" in call)
    return [*found, Usage(title, f"import cuvee.train\ndata = cuvee.train.{call}", is_python=True)]


def _for_bridge(release: Release) -> list[Usage]:
    """Each way to fine-tune on the release, or else the way to pre-train on it."""
    scripts = {
        "to fine-tune on the packs": bridge.packs_script(release),
        "to fine-tune on the JSONL, with Bridge's own masks": bridge.rows_script(release),
    }
    if not any(scripts.values()):
        purpose = "to pre-train"
        if release.manifest.outputs.masks:
            purpose += ", without the masks"
        scripts = {purpose: bridge.pre_training_script(release)}
    return [
        Usage(f"In a Megatron-Bridge recipe, {purpose}", script, is_python=True)
        for purpose, script in scripts.items()
        if script
    ]
