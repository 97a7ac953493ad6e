"""Finds, before training starts, what would make Megatron's datasets fail, hang or mislead."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from cuvee.core.errors import TrainingError
from cuvee.outputs.megatron.index import HEADER, BadIndexError, parse_header

_IDS_CHECKED = 2**20


@dataclass(frozen=True)
class Prefix:
    path: str
    lengths: NDArray[np.int32]

    def tokens(self, share: tuple[float, float]) -> int:
        """In the part of it that Megatron gives to a split."""
        start, end = (round(edge * len(self.lengths)) for edge in share)
        return int(self.lengths[start:end].sum(dtype=np.int64))

    @cached_property
    def digest(self) -> str:
        return str(xxhash.xxh3_128_hexdigest(self.lengths.data))


def checked_prefix(path: str, vocab_size: int) -> Prefix:
    hint = "give prefixes without `.bin` or `.idx`; `cuvee verify PREFIX` checks one in full"
    try:
        with Path(f"{path}.idx").open("rb") as index:
            header = parse_header(index.read(HEADER.size))
        if Path(f"{path}.idx").stat().st_size < header.file_size or not header.sequences:
            raise BadIndexError("the .idx file is cut short or empty")
        lengths = np.memmap(f"{path}.idx", "<i4", "r", HEADER.size, header.sequences)
        size = int(lengths.sum(dtype=np.int64)) * header.dtype.itemsize
        if not size or Path(f"{path}.bin").stat().st_size != size:
            raise BadIndexError("the .bin file is empty, or has another size than its index lists")
        highest = int(np.fromfile(f"{path}.bin", header.dtype, min(_IDS_CHECKED, size)).max())
    except OSError as error:
        raise TrainingError(f"cannot read {error.filename}: {error.strerror}", hint) from None
    except BadIndexError as error:
        raise TrainingError(f"cannot train on {path}: {error}", hint) from None
    if highest >= vocab_size:
        message = f"{path} holds the id {highest:,}, and the tokenizer has only {vocab_size:,}"
        raise TrainingError(message, "give the `tokenizer` that the data was made with")
    return Prefix(path, lengths)


def require_tokens(prefix: Prefix, split: str, share: tuple[float, float], least: int) -> None:
    if (tokens := prefix.tokens(share)) < least:
        raise TrainingError(
            f"the `{split}` split gets {tokens:,} tokens of the {len(prefix.lengths):,} sequences "
            f"of {prefix.path}, and Megatron would {'fail' if tokens else 'hang'}",
            "give that split a larger share or none in `split`, or build with a `holdout`",
        )
