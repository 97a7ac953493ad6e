"""Fine-tuning batches, with NeMo's keys."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cuvee.formats.packing import Sequences
from cuvee.spec.errors import TrainingError
from cuvee.train.encoding import DatasetOptions, Example

_MULTIPLE = 16


def padded_batch(
    examples: list[Example], pad: int, longest: int, options: DatasetOptions
) -> dict[str, Any]:
    width = _width(max(len(one.ids) - 1 for one in examples), longest, options)
    splits = [int(one.mask.argmax()) + 1 for one in examples]
    pairs = list(zip(examples, splits, strict=True))
    batch = {
        "tokens": _stack([one.ids[:-1] for one in examples], width, pad),
        "labels": _stack([one.ids[1:] for one in examples], width, pad),
        "loss_mask": _stack([one.mask[:-1] for one in examples], width, 0),
        "position_ids": torch.arange(width).repeat(len(examples), 1),
        "contexts": _stack([one.ids[:split] for one, split in pairs], width, pad),
        "context_lengths": torch.tensor(splits),
        "answers": _stack([one.ids[split:] for one, split in pairs], width, pad),
        "metadata": [one.metadata for one in examples],
        "token_count": [len(one.ids) for one in examples],
    }
    if not options.get_attention_mask_from_fusion:
        hidden = torch.ones(width, width, dtype=torch.bool).triu(1)
        batch["attention_mask"] = hidden.repeat(len(examples), 1, 1, 1)
    return batch


def packed_batch(
    pack: Sequences, pad: int, longest: int, options: DatasetOptions
) -> dict[str, Any]:
    """A sequence gives all but its last id as input, so nothing is predicted across a boundary."""
    is_input = np.ones(len(pack.ids), np.bool_)
    is_input[pack.starts + pack.lengths - 1] = False
    inputs, lengths = np.flatnonzero(is_input), pack.lengths - 1
    if len(inputs) > longest:
        message = f"a pack has {len(inputs):,} tokens, and `packed_sequence_size` is {longest:,}"
        raise TrainingError(message, "give the size that the file was packed to")
    width, ends = _width(len(inputs), longest, options), [0, *np.cumsum(lengths).tolist()]
    padding = [width] * (width > len(inputs))
    batch = {
        "tokens": _stack([pack.ids[inputs]], width, pad),
        "labels": _stack([pack.ids[inputs + 1]], width, pad),
        "loss_mask": _stack([pack.masks[inputs]], width, 0),
        "position_ids": _stack([inputs - np.repeat(pack.starts, lengths)], width, 0),
        # NeMo's placeholder: attention over packs works from `cu_seqlens`.
        "attention_mask": torch.ones(1, dtype=torch.int64),
        "max_seqlen": torch.tensor([[np.diff(ends + padding).max()]], dtype=torch.int32),
        "token_count": [len(inputs)],
    }
    unpadded = ends + ends[-1:] * len(padding)
    for name, edges in (("cu_seqlens", ends + padding), ("cu_seqlens_unpadded", unpadded)):
        batch[name] = torch.tensor([[*edges, -1]], dtype=torch.int32)
        batch[f"{name}_argmin"] = torch.tensor([[len(edges)]])
    return batch


def _width(tokens: int, longest: int, options: DatasetOptions) -> int:
    return (
        longest if options.pad_to_max_length else min(-(-tokens // _MULTIPLE) * _MULTIPLE, longest)
    )


def _stack(rows: list[NDArray[Any]], width: int, pad: int) -> Any:
    table = np.full((len(rows), width), pad, np.int64)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(table)
