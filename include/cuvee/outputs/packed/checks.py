"""Reads packs back as a trainer would."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cuvee.outputs.packed.pack_files import BadPacksError, PackCounts, read_group
from cuvee.outputs.packed.packing import Padding
from cuvee.sources.readers.parquet import open_parquet
from cuvee.spec.manifest import OutputFile, TokenizerEntry
from cuvee.spec.outputs import PackedOutput
from cuvee.store import Store
from cuvee.store.blobs import StoredBlob


def pack_problems(
    store: Store, file: OutputFile, settings: PackedOutput, tokenizer: TokenizerEntry
) -> Iterator[str]:
    """Say what is wrong with the ids, masks, padding or counts of a Parquet file of packs."""
    length, vocab_size = settings.length, tokenizer.vocab_size
    padding = Padding(settings.pad_to_multiple, tokenizer.eod_id or 0)
    counts, trained, room_for_padding = PackCounts(), 0, 0
    try:
        opened = open_parquet(StoredBlob(store, file.path))
        for group in range(opened.num_row_groups):
            packs = read_group(opened, group)
            counts.add(packs)
            sequences = packs.sequences
            if sequences.ids.min() < 0 or sequences.ids.max() >= vocab_size:
                yield f"its ids leave the vocabulary of {vocab_size}"
            if sequences.masks[sequences.starts + sequences.lengths - 1].any():
                yield "a mask is not shifted: it trains across the end of a sequence"
            if (np.maximum.reduceat(sequences.masks, sequences.starts) != 1).any():
                yield "a sequence has nothing to train on"
            if padding.needed_by(sequences.lengths).any():
                yield f"a sequence is not padded to a multiple of {padding.multiple}"
            if file.padding:
                trained += int(np.count_nonzero(sequences.masks))
                # A document may end as padding does, so this can only be too high.
                room_for_padding += int(sequences.untrained_tails(padding.eos_id).sum())
    except (BadPacksError, pa.ArrowException, OSError) as error:
        yield str(error)
        return
    if counts.longest_pack > length:
        yield f"a pack has {counts.longest_pack:,} tokens, where {length:,} fit"
    recorded = (file.documents, file.tokens + file.padding, file.packs)
    if (counts.sequences, counts.tokens, counts.packs) != recorded:
        yield "it does not hold the sequences that were recorded"
    if trained != file.trained_tokens:
        yield f"its masks train {trained:,} tokens, and its documents' {file.trained_tokens:,}"
    if room_for_padding < file.padding:
        yield "its padding is not all untrained EOS tokens"
