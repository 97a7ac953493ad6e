"""Megatron-Bridge's settings for a release, as Python that changes a recipe's `cfg`.

Each script replaces the whole of `cfg.dataset`. A recipe's own may be of another class, or give
mock data, and would then ignore fields that were only assigned to it.
"""

import glob
import json
import posixpath
import re
from dataclasses import dataclass, field

from cuvee.config.lock_file import parse_lock
from cuvee.outputs.megatron.data_args import argument_file_name, has_holdout, safe_split
from cuvee.outputs.published import Release
from cuvee.spec.outputs import PackedOutput
from cuvee.store import keys

_BUILDERS = "from megatron.bridge.data.builders import"


@dataclass
class _Script:
    imports: set[str] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)

    def text(self) -> str:
        imports = sorted(self.imports, key=lambda line: (line.startswith("from"), line))
        return "\n".join([*imports, "", *self.lines])


def literal(text: str) -> str:
    """A string as Python source."""
    return json.dumps(text, ensure_ascii=False)


def pre_training_script(release: Release) -> str:
    """For the shards, with their weights and any holdout."""
    manifest, script = release.manifest, _Script()
    script.imports.add("from megatron.bridge.training.config import GPTDatasetConfig")
    _set_tokenizer(script, release)
    _read_text(script, "blend", release.store.uri(release.key(argument_file_name(manifest))))
    if has_holdout(manifest):
        script.imports.add("import json")
        script.imports.add("from megatron.core.datasets.utils import get_blend_from_list")
        script.lines.append(
            'splits = [json.loads(blend)[name] for name in ("train", "valid", "test")]'
        )
        arguments = {"blend_per_split": "[get_blend_from_list(split) for split in splits]"}
    else:
        arguments = {"data_path": "blend", "split": literal(safe_split(manifest))}
    arguments |= {
        "seq_length": "cfg.model.seq_length",
        "random_seed": "cfg.rng.seed",
        "reset_position_ids": "False",
        "reset_attention_mask": "False",
        "eod_mask_loss": "False",
        "dataloader_type": '"single"',
        # Without it, Megatron writes its sample indexes among the shards.
        "path_to_cache": '"data-cache"',
    }
    if _is_on_s3(release):
        arguments |= {"mmap_bin_files": "False", "object_storage_cache_path": '"index-cache"'}
    script.lines.append("cfg.dataset = " + _call("GPTDatasetConfig", arguments))
    return script.text()


def packs_script(release: Release) -> str | None:
    """For the packed output, if there is one."""
    packed = release.manifest.outputs.packed
    if packed is None:
        return None
    script, specs = _Script(), pack_arguments(release, packed, packed.preferred_format)
    script.imports.add(f"{_BUILDERS} GPTSFTDatasetConfig")
    script.imports.add("from megatron.bridge.data.packing import PackedSequenceSpecs")
    if packed.pad_to_multiple > 1:
        specs["pad_seq_to_mult"] = str(packed.pad_to_multiple)
    arguments = {
        "seq_length": str(packed.length),
        # Bridge makes folders there, even for packs that exist.
        "dataset_root": '"data-cache"',
        "enable_offline_packing": "True",
        "offline_packing_specs": _call("PackedSequenceSpecs", specs),
        # Pipeline stages need one width, and the room after the last sequence must be aligned too.
        "dataset_kwargs": '{"pad_to_max_length": True}',
        "do_validation": str("packed_val_data_path" in specs),
        # Bridge has no setting for test packs.
        "do_test": "False",
    }
    _allow_s3(script, release)
    _set_tokenizer(script, release)
    script.lines += [
        f"cfg.model.seq_length = {packed.length}",
        "cfg.train.micro_batch_size = 1",
        "cfg.dataset = " + _call("GPTSFTDatasetConfig", arguments),
    ]
    return script.text()


def pack_arguments(release: Release, packed: PackedOutput, form: str) -> dict[str, str]:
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


def rows_script(release: Release) -> str | None:
    """For the JSONL output, if it holds conversations in columns that Bridge can read."""
    manifest, script = release.manifest, _Script()
    files, jsonl = manifest.files_of("jsonl"), manifest.outputs.jsonl
    if not (manifest.tokenizer and files and jsonl and _holds_only_conversations(release)):
        return None
    _allow_s3(script, release)
    _set_tokenizer(script, release)
    columns = set(jsonl.columns or ["messages"])
    if columns & {"messages", "conversations"}:
        script.imports.add(f"{_BUILDERS} ChatSFTPreprocessingConfig, GPTSFTDatasetConfig")
        preprocessing = "ChatSFTPreprocessingConfig()"
        _set_chat_template(script, release)
    elif {"input", "output"} <= columns:
        name = "PromptCompletionSFTPreprocessingConfig"
        script.imports.add(f"{_BUILDERS} GPTSFTDatasetConfig, {name}")
        # The pair is already templated, and its answer ends the turn.
        as_it_is = {"strip_whitespace": "False", "add_eos": "False"}
        pair = {"prompt_column": '"input"', "completion_column": '"output"'}
        preprocessing = _call(name, pair | as_it_is)
    else:
        return None
    arguments = {
        "seq_length": "cfg.model.seq_length",
        "dataset_root": literal(posixpath.dirname(release.store.uri(files[0].path))),
        "preprocessing": preprocessing,
        # Without it, Bridge writes its line indexes into the store.
        "dataset_kwargs": f'{{"index_mapping_dir": "data-cache/{manifest.release}"}}',
        "do_validation": str(bool(manifest.files_of("jsonl", "valid"))),
        "do_test": str(bool(manifest.files_of("jsonl", "test"))),
    }
    if manifest.settings.get("order") == "curriculum":
        script.lines.append("# The `single` loader keeps the curriculum's order, for one pass.")
        arguments["dataloader_type"] = '"single"'
    if manifest.outputs.masks and not manifest.outputs.masks.reasoning:
        script.lines.append("# Bridge will train on the reasoning. Only packs leave it out.")
    script.lines.append("cfg.dataset = " + _call("GPTSFTDatasetConfig", arguments))
    return script.text()


def _holds_only_conversations(release: Release) -> bool:
    """Judged by the first kept rows of each source. Bridge fails on a row of plain text."""
    from cuvee.core import arrow
    from cuvee.parts import ledger

    for source in release.manifest.sources:
        groups = (
            rows
            for listed in source.ledgers
            for rows in ledger.read_published(release.store, listed.path)
        )
        for rows in groups:
            is_kept = arrow.label_codes(rows, "split")[0] >= 0
            if not arrow.numbers(rows, "conversation")[is_kept].all():
                return False
            if is_kept.any():
                break
    return True


def _set_tokenizer(script: _Script, release: Release) -> None:
    tokenizer = release.tokenizer
    script.lines += [
        'cfg.tokenizer.tokenizer_type = "HuggingFaceTokenizer"',
        f"cfg.tokenizer.tokenizer_model = {literal(tokenizer.name)}",
    ]
    if tokenizer.revision:
        revision = literal(tokenizer.revision)
        script.lines.append(f'cfg.tokenizer.hf_tokenizer_kwargs = {{"revision": {revision}}}')


def _set_chat_template(script: _Script, release: Release) -> None:
    """A blend's own template is not with its tokenizer, so it comes from the snapshot."""
    key = release.key("blend.lock")
    pin = parse_lock(release.store.read(key).decode(), key).tokenizer
    if pin and "chat_template" in pin.location:
        script.imports.add("import json")
        _read_text(script, "snapshot", release.store.uri(keys.tokenizer(pin.sha256)))
        script.lines += [
            'cfg.tokenizer.chat_template = json.loads(snapshot)["templates"]["default"]',
            "cfg.tokenizer.chat_template_path = None",
        ]


def _is_on_s3(release: Release) -> bool:
    return release.store.root.startswith("s3://")


def _allow_s3(script: _Script, release: Release) -> None:
    """Bridge's fine-tuning datasets reach S3 only through the multi-storage client."""
    if _is_on_s3(release):
        script.imports.add("from megatron.core.msc_utils import MultiStorageClientFeature")
        script.lines.append("MultiStorageClientFeature.enable()")


def _read_text(script: _Script, variable: str, uri: str) -> None:
    if uri.startswith("s3://"):
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        script.imports.add("import boto3")
        request = f'boto3.client("s3").get_object(Bucket={literal(bucket)}, Key={literal(key)})'
        script.lines.append(f'{variable} = {request}["Body"].read().decode()')
    else:
        script.imports.add("from pathlib import Path")
        script.lines.append(f'{variable} = Path({literal(uri)}).read_text("utf-8")')


def _call(name: str, arguments: dict[str, str]) -> str:
    """A call with one argument on each line. The values are Python source."""
    lines = "".join(f"\n{key}={value}," for key, value in arguments.items())
    return name + "(" + lines.replace("\n", "\n    ") + "\n)"
