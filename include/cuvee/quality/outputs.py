"""Reads back the outputs beside the shards, and says what is wrong with them."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cuvee.formats.packed import BadPacksError, PackCounts, read_group
from cuvee.quality.structure import Advance
from cuvee.sources.blobs import StoredBlob
from cuvee.sources.parquet import open_parquet
from cuvee.spec.manifest import SPLITS, Manifest, OutputFile, TokenizerEntry
from cuvee.spec.outputs import Outputs
from cuvee.store import MissingKeyError, Store


def check_file(
    store: Store,
    file: OutputFile,
    outputs: Outputs,
    tokenizer: TokenizerEntry,
    advance: Advance = lambda size: None,
) -> list[str]:
    hasher, size, lines, highest = hashlib.sha256(), 0, 0, 0
    has_lines = file.path.endswith(".jsonl") and file.documents > 0
    is_mask = file.output == "masks" and file.documents > 0
    try:
        for data in store.stream(file.path):
            hasher.update(data)
            size += len(data)
            lines += data.count(b"\n") if has_lines else 0
            highest = max(highest, np.frombuffer(data, np.uint8).max()) if is_mask else 0
            advance(len(data))
    except MissingKeyError as error:
        return [error.message]
    if (hasher.hexdigest(), size) != (file.sha256, file.size):
        return [f"{file.path} does not match its hash"]
    found = []
    if has_lines and lines != file.documents:
        found.append(f"it does not have {file.documents:,} lines")
    if is_mask and (highest > 1 or size != file.tokens):
        found.append("it does not hold a 0 or a 1 for each token")
    if outputs.packed and file.path.endswith(".parquet"):
        found += _pack_problems(store, file, outputs.packed.length, tokenizer.vocab_size)
    return [f"{file.path}: {problem}" for problem in dict.fromkeys(found)]


def _pack_problems(store: Store, file: OutputFile, length: int, vocab_size: int) -> Iterator[str]:
    counts = PackCounts()
    try:
        opened = open_parquet(StoredBlob(store, file.path))
        for group in range(opened.num_row_groups):
            packs = read_group(opened, group)
            counts.add(packs)
            found = packs.sequences
            if found.ids.min() < 0 or found.ids.max() >= vocab_size:
                yield f"its ids leave the vocabulary of {vocab_size}"
            if found.masks[found.starts + found.lengths - 1].any():
                yield "a mask is not shifted: it trains across the end of a sequence"
            if (np.maximum.reduceat(found.masks, found.starts) != 1).any():
                yield "a sequence has nothing to train on"
    except (BadPacksError, pa.ArrowException, OSError) as error:
        yield str(error)
        return
    if counts.longest_pack > length:
        yield f"a pack has {counts.longest_pack:,} tokens, where {length:,} fit"
    if (counts.sequences, counts.tokens, counts.packs) != (file.documents, file.tokens, file.packs):
        yield "it does not hold the sequences that were recorded"


def unaccounted_files(manifest: Manifest) -> list[str]:
    """Each output must hold every document, or have counted it as left out."""
    outputs, problems = manifest.outputs, []
    wanted = [(name, "") for name in ("jsonl", "masks") if getattr(outputs, name)]
    wanted += [("packed", f".{form}") for form in outputs.packed.format] if outputs.packed else []
    for output, suffix in wanted:
        for split in SPLITS:
            held = sum(file.documents for file in manifest.files_of(output, split, suffix=suffix))
            omitted = sum(sum(rows.omitted.values()) for rows in manifest.rows_in(output, split))
            documents = sum(source.documents_in(split) for source in manifest.sources)
            if held + omitted != documents:
                counts = f"{held + omitted:,} of {documents:,} `{split}` documents"
                problems.append(f"the {output} output accounts for {counts}")
    for source in manifest.sources if outputs.masks else ():
        for split in SPLITS:
            masks = manifest.files_of("masks", split, source.name, ".bin")
            if [f.tokens for f in masks] != [shard.tokens for shard in source.shards_of(split)]:
                problems.append(f"the masks of source `{source.name}` do not fit its shards")
    return problems
