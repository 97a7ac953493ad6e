"""How large a source's shards are, and what each row adds to one."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cuvee.core import arrow
from cuvee.parts import ledger
from cuvee.parts.metadata import is_capped
from cuvee.spec.recipe import Recipe
from cuvee.store.runs import Run

# Bounds the memory that a shard's index takes, however short its documents.
_MOST_ROWS = 2**24


@dataclass(frozen=True)
class Sizing:
    """The measure of one source's shards."""

    recipe: Recipe
    token_size: int
    shard_size: int | None = None
    """None for one shard of any size."""
    follows_content: bool = False
    """Whether the boundaries follow the rows' content, and do not fall at fixed sizes."""

    def costs(self, rows: pa.Table) -> NDArray[np.int64]:
        """What each row adds to the size of a shard."""
        sizes = lengths_of(rows, self.recipe)
        if self.recipe.is_tokenized:
            sizes = sizes * self.token_size
        return np.maximum(sizes, (self.shard_size or 0) // _MOST_ROWS)


def sizing_of(run: Run, source: int) -> Sizing:
    """The sizing that the blend's outputs ask for."""
    outputs = run.blend.outputs
    shard_size = outputs.megatron.shard_size
    if run.blend.sources[source].sample_type and outputs.energon:
        shard_size = outputs.energon.shard_size
    # A sample is cut at fixed sizes under any lock, so that a larger budget keeps its shards.
    follows_content = run.resolved.lock.has_stable_layout and not is_capped(run, source)
    return Sizing(
        run.recipe(source),
        run.token_dtype.itemsize,
        shard_size,
        follows_content=follows_content and shard_size is not None,
    )


def lengths_of(rows: pa.Table, recipe: Recipe) -> NDArray[np.int64]:
    """Each kept row's tokens, or its bytes if it has none."""
    if recipe.is_tokenized:
        return arrow.numbers(rows, "tokens").astype(np.int64)
    sizes = arrow.numbers(rows, "media_size" if recipe.samples else "jsonl_size")
    return np.where(ledger.kept(rows), sizes, 0)
