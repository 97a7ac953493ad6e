"""`cuvee trace` in reverse: from a text or a source row to the releases that hold it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from cuvee.core import arrow
from cuvee.outputs.published import Release
from cuvee.parts import ledger as ledgers
from cuvee.releases.documents import DocumentReader
from cuvee.releases.tracing import LedgerGroup, Trace, groups
from cuvee.sources.conversations.messages import read_conversation
from cuvee.spec.manifest import SourceEntry
from cuvee.spec.reasons import RowError


class Found(Struct, frozen=True):
    """The result of a search through releases."""

    releases: list[str]
    """Those that hold it as a document. A release that dropped it is only among the matches."""
    matches: list[Trace]
    searched: int
    warnings: list[str]
    unsure: list[str] = []
    """Releases that may hold it where the search cannot see."""


def find_text(releases: list[Release], text: str) -> Found:
    """Find a text: by the hash of a row's content, or else by the ids that it encodes to."""
    hashes = [np.frombuffer(digest, ">u8") for digest in _content_hashes(text)]
    encodings: dict[str, list[list[int]]] = {}

    def matching(group: LedgerGroup) -> list[int]:
        words = ledgers.hash_words(group.rows)
        rows: set[int] = set()
        for one in hashes:
            rows.update(np.flatnonzero((words == one).all(axis=1)).tolist())
        if group.source.shards:
            reader, tokenizer = DocumentReader(group.release), group.release.tokenizer.sha256
            if tokenizer not in encodings:
                encode = reader.reference.encode
                encodings[tokenizer] = [encode(text, framed) for framed in (True, False)]
            for ids in encodings[tokenizer]:
                for row in _rows_like(group, ids) - rows:
                    place = group.place(row)
                    if place and reader.ids(*place)[: len(ids)] == ids:
                        rows.add(row)
        return sorted(rows)

    media_sources, blind = set(), []
    for release in releases:
        for source in release.manifest.sources:
            if source.recipe.has_media:
                media_sources.add(source.name)
                blind.append(release.reference)
    warnings = [
        f"the captions of source `{name}` cannot be searched" for name in sorted(media_sources)
    ]
    found = _search(releases, lambda _, source: not source.recipe.has_media, matching, warnings)
    return _with_unsure(found, blind)


def _rows_like(group: LedgerGroup, ids: list[int]) -> set[int]:
    """Find the few rows with the length and sum of these ids, with or without an appended EOS."""
    lengths = arrow.numbers(group.rows, "tokens")
    sums = arrow.numbers(group.rows, "id_sum")
    has_eod = arrow.numbers(group.rows, "eod").astype(bool)
    eod_id = group.release.tokenizer.eod_id or 0
    as_given = (lengths == len(ids)) & (sums == sum(ids) % 2**32)
    with_eod = has_eod & (lengths == len(ids) + 1) & (sums == (sum(ids) + eod_id) % 2**32)
    return set(np.flatnonzero(as_given | with_eod).tolist())


def find_row(releases: list[Release], file: str, column: str, value: int) -> Found:
    """Find a row by its file and a `column` of the ledger, which is `line` or `offset`."""
    warnings: list[str] = []
    blind: list[str] = []
    seen_file = False

    def is_file(name: str) -> bool:
        # Ledgers hold names relative to the source; the user may give more or less of the path.
        return f"/{name}".endswith(f"/{file}") or f"/{file}".endswith(f"/{name}")

    def has_file(release: Release, source: SourceEntry) -> bool:
        nonlocal seen_file
        found = any(is_file(listed.name) for listed in release.listing(source))
        seen_file |= found
        return found

    def matching(group: LedgerGroup) -> list[int]:
        codes, names = arrow.label_codes(group.rows, "file")
        in_file = np.isin(codes, [code for code, name in enumerate(names) if is_file(name)])
        values = arrow.numbers(group.rows, column)
        if column == "line" and (values[in_file] == 0).any():
            blind.append(group.release.reference)
            warnings.append(
                f"{group.release.reference} does not know the lines of {file} in source "
                f"`{group.source.name}`"
            )
        rows: list[int] = np.flatnonzero(in_file & (values == value)).tolist()
        return rows

    found = _search(releases, has_file, matching, warnings)
    if not seen_file:
        found.warnings.append(f"no release has a file named {file}")
    return _with_unsure(found, blind)


def _with_unsure(found: Found, blind: list[str]) -> Found:
    """Name the releases that were not wholly searched, unless they are known to hold it."""
    return replace(found, unsure=[one for one in dict.fromkeys(blind) if one not in found.releases])


def _search(
    releases: list[Release],
    worth_reading: Callable[[Release, SourceEntry], bool],
    matching: Callable[[LedgerGroup], Iterable[int]],
    warnings: list[str],
) -> Found:
    """Trace the rows that `matching` picks, in every ledger of the sources worth reading."""
    matches: list[Trace] = []
    # Releases share most of their ledgers, and nearly all of those hold no match.
    barren: set[str] = set()
    for release in releases:
        for source in release.manifest.sources:
            if not worth_reading(release, source):
                continue
            for ledger in source.ledgers:
                if ledger.path in barren:
                    continue
                before = (len(matches), len(warnings))
                for group in groups(release, source, ledger):
                    matches += [group.trace(row) for row in matching(group)]
                if before == (len(matches), len(warnings)):
                    barren.add(ledger.path)
    holders = dict.fromkeys(match.release for match in matches if not match.dropped)
    return Found(
        releases=list(holders),
        matches=matches,
        searched=len(releases),
        warnings=list(dict.fromkeys(warnings)),
    )


def _content_hashes(text: str) -> Iterator[bytes]:
    """Give the hashes that a ledger may have for a text, or for a conversation as JSON."""
    # A file or a pipe often adds a last newline.
    for variant in {text, text.removesuffix("\n")}:
        yield xxh3_128_digest(variant.encode())
    with suppress(ValueError, RowError):
        if isinstance(turns := json.loads(text), list):
            yield xxh3_128_digest(read_conversation(turns, None, None, "native").fingerprint())
