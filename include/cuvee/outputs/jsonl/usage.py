"""How to fine-tune on the JSONL files."""

import posixpath

from cuvee.core import arrow
from cuvee.outputs.bridge import FROM_BUILDERS, BridgeScript, python_call
from cuvee.outputs.presentation import Reader, Usage, literal
from cuvee.outputs.published import Release
from cuvee.parts import ledger
from cuvee.spec.manifest import SourceEntry
from cuvee.spec.outputs import JsonlOutput


def nemo_usage(release: Release) -> Usage:
    """Give the folder that NeMo's fine-tuning reads."""
    return Usage("NeMo's `dataset_root`", _dataset_root(release), reader=Reader.NEMO)


def bridge_usage(release: Release, jsonl: JsonlOutput) -> Usage | None:
    """Point a Megatron-Bridge recipe at the files, if they hold conversations that it can read."""
    manifest = release.manifest
    if not all(_holds_conversations(release, source) for source in manifest.sources):
        return None
    script = BridgeScript(release)
    script.allow_s3()
    script.set_tokenizer()
    columns = set(jsonl.columns or ["messages"])
    if columns & {"messages", "conversations"}:
        script.imports.add(f"{FROM_BUILDERS} ChatSFTPreprocessingConfig, GPTSFTDatasetConfig")
        preprocessing = "ChatSFTPreprocessingConfig()"
        script.set_chat_template()
    elif {"input", "output"} <= columns:
        name = "PromptCompletionSFTPreprocessingConfig"
        script.imports.add(f"{FROM_BUILDERS} GPTSFTDatasetConfig, {name}")
        # The pair is already templated, and its answer ends the turn.
        as_it_is = {"strip_whitespace": "False", "add_eos": "False"}
        pair = {"prompt_column": '"input"', "completion_column": '"output"'}
        preprocessing = python_call(name, pair | as_it_is)
    else:
        return None
    arguments = {
        "seq_length": "cfg.model.seq_length",
        "dataset_root": literal(_dataset_root(release)),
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
    script.lines.append("cfg.dataset = " + python_call("GPTSFTDatasetConfig", arguments))
    return script.usage("to fine-tune on the JSONL, with Bridge's own masks")


def _dataset_root(release: Release) -> str:
    first = release.manifest.files_of("jsonl")[0]
    return posixpath.dirname(release.store.uri(first.path))


def _holds_conversations(release: Release, source: SourceEntry) -> bool:
    """Judge a source by its first kept rows. Bridge fails on a row of plain text."""
    for listed in source.ledgers:
        for rows in ledger.read_published(release.store, listed.path):
            split_codes, _ = arrow.label_codes(rows, "split")
            is_kept = split_codes >= 0
            if is_kept.any():
                return bool(arrow.numbers(rows, "conversation")[is_kept].all())
    return True
