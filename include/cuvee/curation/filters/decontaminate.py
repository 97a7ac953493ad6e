"""`decontaminate`: drops rows that share a run of words with an evaluation set."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
from msgspec import Struct

from cuvee.core.errors import SourceError
from cuvee.core.units import MIB
from cuvee.curation.sample import Sample, said, strings_in
from cuvee.curation.text import shingles
from cuvee.curation.text.scripts import COMMON_UNSPACED, UNSPACED
from cuvee.curation.text.shingles import Hashes, Words
from cuvee.sources.cuts import parts_in_input_order
from cuvee.sources.readers.options import ReadOptions
from cuvee.sources.reading import read_part
from cuvee.spec.curation import Decontaminate
from cuvee.spec.findings import place
from cuvee.spec.listing import SourceFile
from cuvee.spec.reasons import Dropped
from cuvee.store import Store

# A shorter item, such as "Why?", would be found everywhere. It must be a whole text or turn.
_FEWEST_WORDS = 5
_SHORT_TURN = 300
_WHOLE = 0
_QUOTED_CHARACTERS = 80


class Index(Struct, frozen=True):
    """An evaluation set, ready to be searched."""

    runs: dict[int, tuple[bytes, bytes]]
    """For each length of run: its sorted hashes, and the first item that has each."""
    items: list[str]
    """Each one's place and first words."""
    has_unspaced: bool


def build_index(store: Store, files: list[SourceFile], settings: Decontaminate) -> Index:
    found: defaultdict[int, list[tuple[int, Hashes]]] = defaultdict(list)
    items: list[str] = []
    has_unspaced = False
    for where, text in _items(store, files, settings.field):
        for words in _readings(text, UNSPACED):
            has_unspaced |= words.weights is not None
            size = min(words.count, settings.words)
            if size < min(_FEWEST_WORDS, settings.words):
                found[_WHOLE].append((len(items), words.whole()))
            else:
                found[size] += [(len(items), hashes) for hashes in words.runs(size)]
        start = " ".join(text[:_QUOTED_CHARACTERS].split())
        items.append(f"{where}: {start}".encode(errors="replace").decode())
    if not found:
        raise SourceError("the evaluation set has no text", "check its files and `field`")
    return Index({size: _sorted_runs(found[size]) for size in sorted(found)}, items, has_unspaced)


def _sorted_runs(found: list[tuple[int, Hashes]]) -> tuple[bytes, bytes]:
    numbers = np.array([item for item, _ in found], np.uint32)
    items = np.repeat(numbers, [len(hashes) for _, hashes in found])
    hashes, firsts = np.unique(np.concatenate([one for _, one in found]), return_index=True)
    return hashes.tobytes(), items[firsts].tobytes()


def decontaminator(name: str, data: bytes) -> Callable[[Sample], str | None]:
    index = msgspec.msgpack.decode(data, type=Index)
    unspaced = UNSPACED if index.has_unspaced else COMMON_UNSPACED
    runs = {
        size: (np.frombuffer(hashes, np.uint64), np.frombuffer(items, np.uint32))
        for size, (hashes, items) in index.runs.items()
    }

    def matching_item(words: Words) -> str | None:
        for size, (known, items) in runs.items():
            if size == _WHOLE and words.count >= _FEWEST_WORDS:
                continue
            for hashes in [words.whole()] if size == _WHOLE else words.runs(size):
                at = np.searchsorted(known, hashes)
                is_known = known.take(at, mode="clip") == hashes
                if is_known.any():
                    # Items may share a phrase; the one meant is that with most in common.
                    return index.items[np.bincount(items[at[is_known]]).argmax()]
        return None

    def check(sample: Sample) -> str | None:
        # The text leaves out system turns, and a very short item has to be a whole turn.
        turns = ((turn["role"], said(turn)) for turn in sample.messages)
        alone = (text for role, text in turns if role == "system" or len(text) < _SHORT_TURN)
        for text in (sample.text, *alone):
            for words in _readings(text, unspaced):
                if item := matching_item(words):
                    return f"{name.partition(': ')[0]}: matches {item}"
        return None

    return check


def _readings(text: str, unspaced: re.Pattern[str]) -> Iterator[Words]:
    """A copy may turn `1,000` into `1000` or into `1 000`, so both readings count."""
    plain = shingles.normalized(text, unspaced)
    joined = shingles.words_of(plain, shingles.without_marks)
    if len(joined.hashes):
        yield joined
        split = shingles.words_of(plain, shingles.split_at_marks)
        if len(split.hashes) != len(joined.hashes):
            yield split


def _items(
    store: Store, files: list[SourceFile], fields: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """Each item's place and text. An unreadable row is an error: its question would be missed."""
    options, lines = ReadOptions(fields, fields, 64 * MIB, "line"), 0
    for part in parts_in_input_order(files):
        lines = lines if part.first else 0
        for batch in read_part(store, part, options):
            columns = [batch.column(field) for field in fields]
            for row, values in enumerate(zip(*columns, strict=True)):
                error = batch.errors.get(row)
                if error and error.reason == Dropped.HEADER_ROW:
                    continue
                if error or None in values:
                    problem = error.reason if error else f"no `{fields[values.index(None)]}`"
                    message = f"{part.file.uri} has {problem} at offset {batch.offsets[row]}"
                    raise SourceError(message, "correct the file, or `field`")
                where = place(
                    part.file.name, int(batch.offsets[row]), lines + int(batch.lines[row])
                )
                yield from ((where, text) for value in values for text in _texts(value))
            lines += batch.line_count


def _texts(value: object) -> list[str]:
    """Of a list of turns, their contents alone."""
    if isinstance(value, dict) and "content" in value:
        return _texts(value["content"])
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return strings_in(value)
