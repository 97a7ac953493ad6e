"""Finds the tokens that cover spans of a text. fastokens reports no offsets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.utf8 import utf8
from cuvee.spec.reasons import Dropped, RowError
from cuvee.tokens.masks import Span
from cuvee.tokens.reference import Reference

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# Byte-level vocabularies write each invisible byte as a character from 256 up.
_TO_BYTES = dict(enumerate(sorted(set(range(256)) - set(_VISIBLE)), start=256))
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Aligner:
    """Turns spans of characters into spans of tokens, which is what a loss mask needs."""

    def __init__(self, reference: Reference, vocab_size: int) -> None:
        self._backend = reference.backend
        self._vocab_size = vocab_size

    def token_spans(
        self,
        ids: NDArray[np.uint32],
        lengths: NDArray[np.int64],
        texts: list[str],
        spans: Mapping[int, Sequence[Span]],
    ) -> Iterator[tuple[int, list[Span] | RowError]]:
        """For each row in `spans`, find the tokens that overlap each of its spans of text.

        `ids` holds the tokens of all `texts`, end to end, and `lengths` how many each has. Where
        the tokens' own bytes spell the text, that proves their places. Otherwise, as after
        normalisation, the reference is asked.
        """
        token_offsets, spelled = self._spelling(ids)
        first_tokens = [0, *np.cumsum(lengths).tolist()]
        for row, text_spans in spans.items():
            text = texts[row]
            edges = list(chain.from_iterable(text_spans))
            own = token_offsets[first_tokens[row] : first_tokens[row + 1] + 1]
            start, data = int(own[0]), utf8(text)
            if own[-1] == start + len(data) and spelled.startswith(data, start):
                starts, ends = own[:-1], own[1:]
                edges = [start + edge for edge in _in_bytes(text, edges)]
            elif self._backend is None:
                yield row, RowError(Dropped.MASK_UNDERIVABLE, "the tokenizer reports no offsets")
                continue
            else:
                offsets = self._backend.encode(text, add_special_tokens=False).offsets
                starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
            firsts = ends.searchsorted(edges[::2], "right")
            stops = starts.searchsorted(edges[1::2])
            yield row, list(zip(firsts.tolist(), stops.tolist(), strict=True))

    def _spelling(self, ids: NDArray[np.uint32]) -> tuple[NDArray[np.int64], bytes]:
        """Join the tokens' bytes. Returns where each token starts in them, and the bytes."""
        import pyarrow as pa

        indices = pa.Array.from_buffers(pa.uint32(), len(ids), [None, pa.py_buffer(ids)])
        _, offsets, data = self._bytes.take(indices).buffers()
        return np.frombuffer(offsets, np.int64, len(ids) + 1), data.to_pybytes()

    @cached_property
    def _bytes(self) -> Any:
        """Each id's bytes, as far as they can be guessed."""
        import pyarrow as pa

        pieces = [b""] * self._vocab_size
        if self._backend is not None:
            is_byte_level = "ByteLevel" in repr(self._backend.decoder)
            for token, number in self._backend.get_vocab(with_added_tokens=False).items():
                pieces[number] = _token_bytes(token, is_byte_level)
            for number, added in self._backend.get_added_tokens_decoder().items():
                pieces[number] = added.content.encode()
        offsets = np.cumsum([0, *map(len, pieces)], dtype=np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(pieces))]
        return pa.Array.from_buffers(pa.large_binary(), len(pieces), buffers)


def _token_bytes(token: str, is_byte_level: bool) -> bytes:
    """Undo the escapes of a byte-level or SentencePiece vocabulary."""
    if is_byte_level:
        return token.translate(_TO_BYTES).encode("latin-1", errors="replace")
    if byte := _ONE_BYTE.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.replace("\u2581", " ").encode()


def _in_bytes(text: str, edges: list[int]) -> list[int]:
    """Convert rising offsets in characters to offsets in UTF-8."""
    if text.isascii():
        return edges
    sizes = (len(text[start:end].encode()) for start, end in pairwise([0, *edges]))
    return list(accumulate(sizes))
