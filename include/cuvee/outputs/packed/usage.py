"""How to fine-tune on the packs, and what the release's page says of them."""

import glob
import re

from cuvee.outputs.bridge import FROM_BUILDERS, BridgeScript, python_call
from cuvee.outputs.presentation import Reader, Summary, Usage, literal
from cuvee.outputs.published import Release
from cuvee.spec.manifest import Manifest
from cuvee.spec.outputs import PackedOutput


def pack_summary(manifest: Manifest, packed: PackedOutput) -> Summary:
    """Show how full the training packs are, and what became of each source in them."""
    count, fill = manifest.training_packs
    caption = f"{count:,} packs of {packed.length:,} tokens, {fill:.1%} full"
    if packed.pad_to_multiple > 1:
        caption += f"; padding takes another {manifest.training_padding:.1%}"
    columns = ("Source", "Share", "Documents", "Left out", "Cut", "Tokens trained")
    rows: list[tuple[str, ...]] = [
        (
            counts.source,
            f"{manifest.packed_share(counts):.1%}",
            f"{counts.documents:,}",
            f"{sum(counts.omitted.values()):,}",
            f"{counts.truncated:,}",
            f"{counts.trained_tokens / max(counts.tokens, 1):.1%}",
        )
        for counts in manifest.rows_in("packed", "train")
    ]
    return Summary("Packs", caption, columns, rows)


def nemo_usage(release: Release, packed: PackedOutput) -> Usage:
    """Give NeMo's arguments for the `.npy` packs."""
    lines = [f"{name}={value}," for name, value in _pack_arguments(release, packed, "npy").items()]
    return Usage("NeMo's `PackedSequenceSpecs`", "\n".join(lines), reader=Reader.NEMO)


def bridge_usage(release: Release, packed: PackedOutput) -> Usage:
    """Point a Megatron-Bridge recipe at the packs."""
    script = BridgeScript(release)
    specs = _pack_arguments(release, packed, packed.preferred_format)
    script.imports.add(f"{FROM_BUILDERS} GPTSFTDatasetConfig")
    script.imports.add("from megatron.bridge.data.packing import PackedSequenceSpecs")
    if packed.pad_to_multiple > 1:
        specs["pad_seq_to_mult"] = str(packed.pad_to_multiple)
    arguments = {
        "seq_length": str(packed.length),
        # Bridge makes folders there, even for packs that exist.
        "dataset_root": '"data-cache"',
        "enable_offline_packing": "True",
        "offline_packing_specs": python_call("PackedSequenceSpecs", specs),
        # Pipeline stages need one width, and the room after the last sequence must be aligned too.
        "dataset_kwargs": '{"pad_to_max_length": True}',
        "do_validation": str("packed_val_data_path" in specs),
        # Bridge has no setting for test packs.
        "do_test": "False",
    }
    script.allow_s3()
    script.set_tokenizer()
    script.lines += [
        f"cfg.model.seq_length = {packed.length}",
        "cfg.train.micro_batch_size = 1",
        "cfg.dataset = " + python_call("GPTSFTDatasetConfig", arguments),
    ]
    return script.usage("to fine-tune on the packs")


def _pack_arguments(release: Release, packed: PackedOutput, form: str) -> dict[str, str]:
    """The arguments of `PackedSequenceSpecs` that Bridge and NeMo share, as Python source."""
    manifest, arguments = release.manifest, {"packed_sequence_size": str(packed.length)}
    for name, split in (("packed_train_data_path", "train"), ("packed_val_data_path", "valid")):
        if files := manifest.files_of("packed", split, suffix=form):
            path = release.store.uri(files[0].path)
            if form == "parquet":
                path = re.sub(r"-\d+\.idx\.parquet$", "-*.parquet", glob.escape(path))
            arguments[name] = literal(path)
    if form == "npy":
        (metadata,) = manifest.files_of("packed", suffix=".jsonl")
        arguments["packed_metadata_path"] = literal(release.store.uri(metadata.path))
    return arguments
