"""The fine-tuning arguments that make batches hold what a release was built to train on."""

from typing import Any

from cuvee.core import arrow
from cuvee.core.errors import TrainingError
from cuvee.outputs.published import Release
from cuvee.parts import ledger
from cuvee.spec.manifest import SPLITS
from cuvee.spec.outputs import PackedOutput
from cuvee.train.pack_files import PackedSequenceSpecs, padding_multiple

_USUAL_LENGTH = 2048
_PADDING_OPTIONS = {"pad_to_max_length", "get_attention_mask_from_fusion"}


def specs_of(release: Release, packed: PackedOutput) -> PackedSequenceSpecs:
    form = packed.preferred_format
    train, valid, test = (
        [release.store.uri(f.path) for f in release.manifest.files_of("packed", split, suffix=form)]
        for split in SPLITS
    )
    return PackedSequenceSpecs(
        packed_sequence_size=packed.length,
        packed_train_data_path=train,
        packed_val_data_path=valid,
        packed_test_data_path=test,
        pad_seq_to_mult=packed.pad_to_multiple,
    )


def require_as_packed(packed: PackedOutput, options: dict[str, Any]) -> None:
    length, specs = packed.length, options.get("packed_sequence_specs")
    clashes = {
        "seq_length": options.get("seq_length", length) < length,
        "packed_sequence_specs": specs and specs.packed_sequence_size != length,
        "pad_seq_to_mult": padding_multiple(specs) not in (1, packed.pad_to_multiple),
        "dataset_kwargs": set(options.get("dataset_kwargs") or ()) - _PADDING_OPTIONS,
    }
    for name in filter(clashes.get, clashes):
        message = f"`{name}` cannot change the release's packs of {length:,} tokens"
        raise TrainingError(message, "leave it out, or pass `packed=False` to read the JSONL")


def room_for_every_row(release: Release) -> int:
    """Batches are padded to their own longest row, so spare room costs nothing."""
    lengths = release.quality().metrics.get("lengths", ())
    return int(max([_USUAL_LENGTH, *(2 * row["length"] for row in lengths)]))


def row_options(release: Release) -> dict[str, Any]:
    outputs = release.manifest.outputs
    columns = set(outputs.jsonl.columns if outputs.jsonl else ())
    # A release's rows have their reasoning where its sources put it.
    options: dict[str, Any] = {"reasoning_content": "native"}
    options["train_on_reasoning"] = outputs.masks is None or outputs.masks.reasoning
    if not columns or columns & {"messages", "conversations"}:
        return options
    is_paired = {"input", "output"} <= columns
    if not (is_paired and options["train_on_reasoning"]) and _has_conversations(release):
        message = f"the JSONL columns of {release.reference} cannot say what its masks leave out"
        raise TrainingError(message, "add `messages` and `tools` to the columns, or build packs")
    # The pair is already templated: the answer ends its turn, and a cut would take its header.
    paired = {"prompt_template": "{input}{output}", "add_eos": False, "truncation_field": ()}
    return options | paired if is_paired else options


def _has_conversations(release: Release) -> bool:
    paths = (source.ledgers[0].path for source in release.manifest.sources)
    firsts = (next(ledger.read_published(release.store, path)) for path in paths)
    return any(arrow.numbers(rows, "conversation").any() for rows in firsts)
