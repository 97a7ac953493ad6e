"""The packed output. Each window takes an equal share of every source, and is packed alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate, groupby

import msgspec
import numpy as np
from numpy.typing import NDArray

from cuvee.core.errors import TokenizerError
from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback
from cuvee.outputs.export import (
    Export,
    ExportMetadata,
    HashedFile,
    OutputFiles,
    all_row_groups,
    size_of,
)
from cuvee.outputs.masks.writer import MASK
from cuvee.outputs.packed import packing
from cuvee.outputs.packed.pack_files import NpySpool, PackCounts, write_parquet
from cuvee.outputs.packed.packing import Fitted, Packs, Padding, Sequences
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend
from cuvee.spec.manifest import SPLIT_STEMS, SPLITS, OutputFile, OutputRows
from cuvee.spec.outputs import PackedOutput
from cuvee.store.base import readable_json
from cuvee.store.runs import Run

_Counts = defaultdict[tuple[int, str], Counter[str]]
_Window = list[tuple[ShardPlan, int, int]]


def plan(blend: Blend, shard_plans: list[ShardPlan]) -> Iterator[Export]:
    if not (settings := blend.outputs.packed):
        return
    windows, keys = _windows(shard_plans), [(one.source, one.key) for one in shard_plans]
    inputs: list[object] = [settings.length, settings.truncate, blend.seed, len(windows), keys]
    # Only when it is used, so that packs without padding keep their folder and release id.
    if settings.pad_to_multiple > 1:
        inputs.append({"pad_to_multiple": settings.pad_to_multiple})
    for kind in dict.fromkeys(settings.format):
        folder = digest(kind, *inputs)
        numbered = list(enumerate(windows))
        # NeMo reads one file for each split, so that format is one job.
        jobs = [numbered] if kind == "npy" else [[window] for window in numbered]
        for number, job in enumerate(jobs):
            chosen = [shard_plan for _, window in job for shard_plan, _, _ in window]
            spans = [(index, start, end) for index, window in job for _, start, end in window]
            yield Export(
                kind, folder, chosen, size_of(shard_plans) // len(jobs), number, spans=spans
            )


def _windows(shard_plans: list[ShardPlan]) -> list[_Window]:
    """Each entry is a segment cut down to one piece, and the tokens within that piece."""
    total = sum(part_slice.tokens for shard_plan in shard_plans for part_slice in shard_plan.slices)
    windows: list[_Window] = [[] for _ in range(max(-(-total // packing.WINDOW_TOKENS), 1))]
    for _, of_source in groupby(shard_plans, lambda shard_plan: shard_plan.source):
        slices = [
            (shard_plan, part_slice) for shard_plan in of_source for part_slice in shard_plan.slices
        ]
        starts = [0, *accumulate(part_slice.tokens for _, part_slice in slices)]
        share = max(-(-starts[-1] // len(windows)), 1)
        for (shard_plan, part_slice), start in zip(slices, starts, strict=False):
            alone = msgspec.structs.replace(shard_plan, slices=[part_slice], size=0)
            for index in range(start // share, -(-(start + part_slice.tokens) // share)):
                windows[index].append((alone, index * share - start, (index + 1) * share - start))
    return [window for window in windows if window]


def write(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    settings, counts = run.blend.outputs.packed, _Counts(Counter)
    assert settings
    packed = _packed(run, export, settings, counts, advance)
    with OutputFiles(run, export, "packed") as files:
        if export.kind == "npy":
            _write_npy(files, packed, settings.length, counts)
        else:
            for split, groups in packed:
                name = f"{SPLIT_STEMS[split]}_{settings.length}-{export.number:05}.idx.parquet"
                _note(files.get(name, split), write_parquet(files.get(name, split), groups))
    records = [_with_padding_apart(file, counts) for file in files.records()]
    return ExportMetadata(records, [(s, _rows(split, n)) for (s, split), n in counts.items()])


def _write_npy(
    files: OutputFiles, packed: Iterator[tuple[str, Iterator[Packs]]], length: int, counts: _Counts
) -> None:
    spools = {split: files.enter_context(closing(NpySpool())) for split in SPLITS}
    for split, groups in packed:
        for packs in groups:
            spools[split].add(packs)
    spools = {split: spool for split, spool in spools.items() if spool.counts.packs}
    for split, spool in spools.items():
        file = files.get(f"{SPLIT_STEMS[split]}_{length}.npy", split)
        spool.write_to(file)
        _note(file, spool.counts)
    metadata = [
        spool.counts.metadata(length, _total(counts, split, "padding"))
        for split, spool in spools.items()
    ]
    files.get(f"{length}_metadata.jsonl").write(readable_json(metadata))


def _note(file: HashedFile, counts: PackCounts) -> None:
    file.documents, file.tokens, file.packs = counts.sequences, counts.tokens, counts.packs


def _total(counts: _Counts, split: str, name: str) -> int:
    return sum(counted[name] for (_, own_split), counted in counts.items() if own_split == split)


def _with_padding_apart(file: OutputFile, counts: _Counts) -> OutputFile:
    """An export has one file for each split, so that split's counts are the file's."""
    padding = _total(counts, file.split, "padding")
    if not padding:
        return file
    trained = _total(counts, file.split, "trained_tokens")
    return msgspec.structs.replace(
        file, tokens=file.tokens - padding, padding=padding, trained_tokens=trained
    )


def _padding(run: Run, settings: PackedOutput) -> Padding:
    if settings.pad_to_multiple == 1:
        return packing.NO_PADDING
    tokenizer = run.resolved.tokenizer
    if tokenizer is None or tokenizer.eod_id is None:
        raise TokenizerError(
            "`outputs.packed.pad_to_multiple` pads with the EOS token, and the tokenizer has none",
            "set `eos_token` in its tokenizer_config.json, or leave `pad_to_multiple` out",
        )
    return Padding(settings.pad_to_multiple, tokenizer.eod_id)


def _packed(
    run: Run, export: Export, settings: PackedOutput, counts: _Counts, advance: ProgressCallback
) -> Iterator[tuple[str, Iterator[Packs]]]:
    padding = _padding(run, settings)
    entries = zip(export.spans, export.shard_plans, strict=True)
    for index, found in groupby(entries, lambda entry: entry[0][0]):
        window = [(shard_plan, start, end) for (_, start, end), shard_plan in found]
        for split, held in _read(run, window, advance).items():
            sources = np.concatenate([np.full(len(one.lengths), source) for source, one in held])
            sequences = Sequences.joined([one for _, one in held])
            held.clear()
            fitted = packing.fit(sequences, settings.length, settings.truncate, padding)
            for source in np.unique(sources).tolist():
                counts[source, split].update(
                    _pack_counts(fitted, sources == source, settings.truncate)
                )
            if fitted.lengths.any():
                seed = (run.blend.seed, index, split)
                yield split, packing.pack(sequences, fitted, settings.length, *seed)


def _read(
    run: Run, window: _Window, advance: ProgressCallback
) -> dict[str, list[tuple[int, Sequences]]]:
    dtype, found = run.token_dtype, defaultdict(list)
    for shard_plan, start, end in window:
        before = 0
        for group in all_row_groups(run, [shard_plan], advance):
            kept = np.where(group.splits >= 0, group.lengths, 0)
            starts = before + np.cumsum(kept, dtype=np.int64) - kept
            before += int(kept.sum())
            rows = slice(*starts.searchsorted([start, end]).tolist())
            lengths, splits = group.lengths[rows], group.splits[rows]
            ids = group.per_token("bin", dtype, rows)
            masks = group.per_token("mask", MASK, rows)
            for code in np.unique(splits[splits >= 0]):
                own = slice(None) if (splits == code).all() else np.repeat(splits == code, lengths)
                sequences = Sequences(ids[own], masks[own], lengths[splits == code])
                found[SPLITS[code]].append((shard_plan.source, sequences))
    return found


def _pack_counts(fitted: Fitted, chosen: NDArray[np.bool_], truncate: bool) -> dict[str, int]:
    is_packed, too_long = fitted.lengths[chosen] > 0, fitted.too_long[chosen]
    unfit = too_long & (not truncate)
    columns = {
        "documents": is_packed,
        "tokens": fitted.lengths[chosen],
        "padding": fitted.padding_lengths[chosen],
        "trained_tokens": fitted.trained[chosen],
        "truncated": is_packed & too_long,
        "too_long": unfit,
        "mask_empty": ~is_packed & ~unfit,
    }
    return {name: int(column.sum()) for name, column in columns.items()}


def _rows(split: str, counts: Counter[str]) -> OutputRows:
    omitted = {reason: counts[reason] for reason in ("mask_empty", "too_long") if counts[reason]}
    totals = (counts["documents"], counts["tokens"], counts["trained_tokens"])
    return OutputRows("packed", "", split, *totals, omitted, counts["truncated"], counts["padding"])
