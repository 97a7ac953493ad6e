"""The masks output: for each shard, a Megatron pair of bytes with the same documents."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cuvee.core.hashing import digest
from cuvee.core.jobs import ProgressCallback
from cuvee.outputs.export import Export, ExportMetadata, OutputFiles, all_row_groups
from cuvee.outputs.megatron.index import index_pieces
from cuvee.selection.shard_plans import ShardPlan
from cuvee.spec.blend import Blend
from cuvee.spec.manifest import SPLITS
from cuvee.store.runs import Run

MASK = np.dtype(np.uint8)


def plan(blend: Blend, shard_plans: list[ShardPlan]) -> Iterator[Export]:
    for one in shard_plans if blend.outputs.masks else ():
        yield Export("masks", digest("masks", one.key), [one], one.size // 4, source=one.source)


def write(run: Run, export: Export, advance: ProgressCallback) -> ExportMetadata:
    lengths: defaultdict[str, list[NDArray[np.int32]]] = defaultdict(list)
    with OutputFiles(run, export, "masks") as files:
        for group in all_row_groups(run, export.shard_plans, advance):
            masks = group.per_token("mask", MASK, slice(0, None))
            for code in np.unique(group.splits[group.splits >= 0]):
                chosen, split = group.splits == code, SPLITS[code]
                own = masks if chosen.all() else masks[np.repeat(chosen, group.lengths)]
                file = files.get(f"{split}.bin", split)
                file.write(own.data)
                file.documents += int(chosen.sum())
                file.tokens += len(own)
                lengths[split].append(group.lengths[chosen])
        for split, pieces in lengths.items():
            files.get(f"{split}.idx", split).writelines(index_pieces(np.concatenate(pieces), MASK))
    return ExportMetadata(files.records())
