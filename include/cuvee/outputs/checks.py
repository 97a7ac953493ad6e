"""Reads back the outputs beside the shards, and says what is wrong with them."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.outputs.energon import tars
from cuvee.outputs.packed.pack_files import BadPacksError, PackCounts, read_group
from cuvee.outputs.packed.packing import Padding
from cuvee.sources.readers.parquet import open_parquet
from cuvee.spec.manifest import SPLITS, Manifest, OutputFile, TokenizerEntry
from cuvee.spec.outputs import Outputs, PackedOutput
from cuvee.store import MissingKeyError, Store
from cuvee.store.blobs import StoredBlob


def check_file(
    store: Store,
    file: OutputFile,
    outputs: Outputs,
    tokenizer: TokenizerEntry | None,
    advance: ProgressCallback = no_progress,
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
    if file.output == "energon" and file.documents and not _is_indexed(store, file):
        found.append("its .idx file does not point at its samples")
    if outputs.packed and tokenizer and file.path.endswith(".parquet"):
        found += _pack_problems(store, file, outputs.packed, tokenizer)
    return [f"{file.path}: {problem}" for problem in dict.fromkeys(found)]


def _is_indexed(store: Store, file: OutputFile) -> bool:
    """By its length, its end, and a spread of its entries."""
    key, is_tar = f"{file.path}.idx", file.path.endswith(".tar")

    def entry(number: int) -> int:
        return int.from_bytes(store.read(key, 8 * number, 8 * number + 8), "little")

    def starts_sample(at: int) -> bool:
        if is_tar:
            return store.read(file.path, at + 257, at + 262) == b"ustar"
        return store.read(file.path, max(at - 1, 0), at + 1) == b"\n{"[not at :]

    stat, numbers = store.stat(key), range(file.documents - 1, -1, -(file.documents // 4 + 1))
    return (
        stat is not None
        and stat.size == 8 * (file.documents + 1)
        and entry(file.documents) == file.size - len(tars.END) * is_tar
        and all(starts_sample(entry(number)) for number in numbers)
    )


def _pack_problems(
    store: Store, file: OutputFile, settings: PackedOutput, tokenizer: TokenizerEntry
) -> Iterator[str]:
    length, vocab_size = settings.length, tokenizer.vocab_size
    padding = Padding(settings.pad_to_multiple, tokenizer.eod_id or 0)
    counts, trained, room_for_padding = PackCounts(), 0, 0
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
            if padding.needed_by(found.lengths).any():
                yield f"a sequence is not padded to a multiple of {padding.multiple}"
            if file.padding:
                trained += int(np.count_nonzero(found.masks))
                # A document may end as padding does, so this can only be too high.
                room_for_padding += int(found.untrained_tails(padding.eos_id).sum())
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


def unaccounted_files(manifest: Manifest) -> list[str]:
    """Each output must hold every document, or have counted it as left out."""
    outputs, problems = manifest.outputs, []
    wanted = [(name, "") for name in ("jsonl", "masks", "energon") if getattr(outputs, name)]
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


def empty_splits(manifest: Manifest) -> list[str]:
    """Energon would fail on these, hours into a run."""
    if not manifest.outputs.energon:
        return []
    blended = manifest.blended
    problems = [
        f"the `{split}` split is empty; raise `holdout.{split}`, or remove it"
        for split, share in manifest.settings.get("holdout", {}).items()
        if share and not any(source.documents_in(split) for source in blended)
    ]
    problems += [
        f"no `{rows.split}` sample of source `{rows.source}` finds its key in the joined source"
        for rows in manifest.output_rows
        if rows.output == "join" and not rows.documents
    ]
    for source in blended:
        ingredient = manifest.mixture.sources[source.name]
        subset, count = ingredient.subset, ingredient.samples
        if count and not subset.start < subset.stop <= count:
            subject = f"the `subset` of source `{source.name}`"
            problems.append(f"{subject} is empty, or reaches past its {count:,} samples")
    return problems
