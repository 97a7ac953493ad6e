"""Fine-tuning batches, with NeMo's keys."""

from math import ceil, lcm
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cuvee.core.errors import TrainingError
from cuvee.outputs.packed.packing import Padding, Sequences
from cuvee.train.encoding import DatasetOptions, Example

# A batch's width is rounded up to a multiple of this.
_MULTIPLE = 16


def padded_batch(
    examples: list[Example], pad: int, longest: int, options: DatasetOptions
) -> dict[str, Any]:
    """Make a batch with a row for each example, padded on the right with the id `pad`."""
    width = _width(max(len(one.ids) - 1 for one in examples), longest, options)
    contexts = []
    answers = []
    context_lengths = []
    for example in examples:
        # The mask is for the next token, so the answer starts one after its first 1.
        answer_start = int(example.mask.argmax()) + 1
        contexts.append(example.ids[:answer_start])
        answers.append(example.ids[answer_start:])
        context_lengths.append(answer_start)
    batch = {
        "tokens": _stack([one.ids[:-1] for one in examples], width, pad),
        "labels": _stack([one.ids[1:] for one in examples], width, pad),
        "loss_mask": _stack([one.mask[:-1] for one in examples], width, 0),
        "position_ids": torch.arange(width).repeat(len(examples), 1),
        "contexts": _stack(contexts, width, pad),
        "context_lengths": torch.tensor(context_lengths),
        "answers": _stack(answers, width, pad),
        "metadata": [one.metadata for one in examples],
        "token_count": [len(one.ids) for one in examples],
    }
    if not options.get_attention_mask_from_fusion:
        hidden = torch.ones(width, width, dtype=torch.bool).triu(1)
        batch["attention_mask"] = hidden.repeat(len(examples), 1, 1, 1)
    return batch


def packed_batch(
    pack: Sequences, padding: Padding, longest: int, options: DatasetOptions
) -> dict[str, Any]:
    """Make a batch of one row from a pack, with `cu_seqlens` to keep its sequences apart.

    A sequence gives all but its last id as input, so nothing is predicted across a boundary.
    """
    is_input = np.ones(len(pack.ids), np.bool_)
    is_input[pack.starts + pack.lengths - 1] = False
    inputs = np.flatnonzero(is_input)
    lengths = pack.lengths - 1
    if len(inputs) > longest:
        message = f"a pack has {len(inputs):,} tokens, and `packed_sequence_size` is {longest:,}"
        raise TrainingError(message, "give the size that the file was packed to")
    width = _width(len(inputs), longest, options, lcm(_MULTIPLE, padding.multiple))
    ends = [0, *np.cumsum(lengths).tolist()]
    unpadded = [0, *np.cumsum(_unpadded_lengths(pack, inputs, padding)).tolist()]
    if width > len(inputs):
        # The rest of the batch is one more sequence, which holds no token.
        ends.append(width)
        unpadded.append(unpadded[-1])
    batch = {
        "tokens": _stack([pack.ids[inputs]], width, padding.eos_id),
        "labels": _stack([pack.ids[inputs + 1]], width, padding.eos_id),
        "loss_mask": _stack([pack.masks[inputs]], width, 0),
        "position_ids": _stack([inputs - np.repeat(pack.starts, lengths)], width, 0),
        # NeMo's placeholder: attention over packs works from `cu_seqlens`.
        "attention_mask": torch.ones(1, dtype=torch.int64),
        "max_seqlen": torch.tensor([[np.diff(ends).max()]], dtype=torch.int32),
        "token_count": [unpadded[-1]],
    }
    for name, edges in (("cu_seqlens", ends), ("cu_seqlens_unpadded", unpadded)):
        batch[name] = torch.tensor([[*edges, -1]], dtype=torch.int32)
        batch[f"{name}_argmin"] = torch.tensor([[len(edges)]])
    return batch


def _unpadded_lengths(pack: Sequences, inputs: NDArray[np.intp], padding: Padding) -> NDArray[Any]:
    """Count each sequence's inputs, less the untrained EOS tokens that pad its end."""
    fed = Sequences(pack.ids[inputs], pack.masks[inputs], pack.lengths - 1)
    if padding.multiple == 1:
        return fed.lengths
    if padding.needed_by(pack.lengths).any():
        message = f"a pack's sequences are not padded to a multiple of {padding.multiple}"
        raise TrainingError(message, "give the `pad_seq_to_mult` that the file was packed with")
    lengths: NDArray[Any] = fed.lengths - fed.untrained_tails(padding.eos_id)
    return lengths


def _width(tokens: int, longest: int, options: DatasetOptions, multiple: int = _MULTIPLE) -> int:
    """The width of a batch whose longest row has this many tokens."""
    if options.pad_to_max_length:
        return longest
    return min(ceil(tokens / multiple) * multiple, longest)


def _stack(rows: list[NDArray[Any]], width: int, pad: int) -> Any:
    """Make one tensor of rows of unequal length, by filling their ends with `pad`."""
    table = np.full((len(rows), width), pad, np.int64)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(table)
