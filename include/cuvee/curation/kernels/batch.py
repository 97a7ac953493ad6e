"""Some texts in the form that kernels read. Steps share it, so texts are encoded and split once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cuvee.curation.kernels import library
from cuvee.curation.kernels.calling import Longs
from cuvee.curation.kernels.characters import Spans, Text, code_points_in, kinds_with
from cuvee.curation.kernels.words import Words, split_words

PADDING = bytes(8)
# Kernels keep positions in 32 bits, and a character takes up to four bytes.
_MOST_CHARACTERS = 2**29 - len(PADDING)


class _Split(NamedTuple):
    """The words of some of the packed texts."""

    words: Words
    edges: Longs
    places: Longs
    """By row: the index in `edges` at which its words begin, or -1 if it was not split."""


class Packed:
    """Texts as UTF-8, back to back."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        encoded = list(map(str.encode, texts))
        self.edges = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        data = np.frombuffer(b"".join([*encoded, PADDING]), np.uint8)
        self.code_points = code_points_in(data)
        self.text = Text(data, kinds_with(self.code_points))
        self._split: _Split | None = None

    def split(self, rows: Longs) -> tuple[Words, Spans]:
        """The words of some texts, and where those of each lie among them.

        Each step asks for no texts but those of the step before, so they are split only once.
        """
        if self._split is None or (self._split.places[rows] < 0).any():
            places = np.full(len(self.texts), -1)
            places[rows] = np.arange(len(rows))
            self._split = _Split(*split_words(self.text, _between(self.edges, rows)), places)
        words, edges, places = self._split
        return words, _between(edges, places[rows])


@dataclass(frozen=True)
class TextBatch:
    """Those of some packed texts that a step is to look at."""

    packed: Packed
    rows: Longs
    """No row may come twice: kernels are given room for each text once."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def text(self) -> Text:
        """The bytes in which `documents` lie."""
        return self.packed.text

    @property
    def texts(self) -> list[str]:
        """The texts as they were given."""
        return [self.packed.texts[row] for row in self.rows.tolist()]

    @property
    def documents(self) -> Spans:
        """Where each text's bytes lie."""
        return _between(self.packed.edges, self.rows)

    @property
    def words(self) -> tuple[Words, Spans]:
        """The words, and where those of each text lie among them."""
        return self.packed.split(self.rows)

    def only(self, indexes: Longs) -> "TextBatch":
        """Some of these texts."""
        return TextBatch(self.packed, self.rows[indexes])


def _between(edges: Longs, indexes: Longs) -> Spans:
    return Spans(edges[indexes], edges[indexes + 1], len(indexes))


def packed_batch(texts: list[str]) -> TextBatch:
    """Pack texts, once kernels are known to be ready."""
    return TextBatch(Packed(texts), np.arange(len(texts)))


def batch_of(texts: list[str]) -> TextBatch | None:
    """Pack texts for kernels. None if they are to go through the plain forms instead."""
    lengths = list(map(len, texts))
    if not texts or sum(lengths) > _MOST_CHARACTERS:
        return None
    if not library.is_ready(sum(lengths), max(lengths)):
        return None
    try:
        return packed_batch(texts)
    except UnicodeEncodeError:
        # A step has written half of a surrogate pair.
        return None


def longest(spans: Spans) -> int:
    """The size of the largest span."""
    return int((spans.ends - spans.starts).max())
