"""Finds the documents that match a higher-ranked one, on disk, with DuckDB."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from cuvee.core.errors import StoreError

_MEMORY = "768MB"


class DuplicateIndex:
    """A table of documents in which duplicates are found by grouping on their keys.

    Each document has a `rank`, its place (`source`, `file`, `offset`), and the keys' columns. Of
    documents that match, the one with the lowest rank is kept.
    """

    def __init__(self, database: Any, keys: list[tuple[str, ...]]) -> None:
        """Two documents match if they agree on all the columns of any one key."""
        self._database = database
        self._keys = keys
        columns = ["rank BIGINT", "source VARCHAR", "file VARCHAR", '"offset" BIGINT']
        for key in keys:
            columns += [f"{column} UBIGINT" for column in key]
        database.execute(f"CREATE TABLE documents ({', '.join(columns)})")

    def add(self, documents: pa.Table) -> None:
        """Insert documents, whose columns must be in the table's order."""
        self._database.from_arrow(documents).insert_into("documents")

    def forget_from(self, rank: int) -> None:
        """Remove the documents of this rank and later, so that others can take their ranks."""
        self._database.execute("DELETE FROM documents WHERE rank >= ?", [rank])

    def match_from(self, rank: int) -> None:
        """Find, for each duplicate from this rank on, the first document that it matches."""
        run = self._database.execute
        run("CREATE OR REPLACE TABLE pairs (rank BIGINT, first BIGINT)")
        # A key at a time, which keeps each group-by small.
        for key in self._keys:
            columns = ", ".join(key)
            shared = (
                f"SELECT {columns}, min(rank) AS first FROM documents GROUP BY {columns} "
                "HAVING count(*) > 1 AND max(rank) >= $start"
            )
            run(
                f"INSERT INTO pairs SELECT rank, first FROM documents JOIN ({shared}) "
                f"USING ({columns}) WHERE rank > first AND rank >= $start",
                {"start": rank},
            )
        run(
            'CREATE OR REPLACE TABLE matches AS SELECT later.rank, source, file, "offset" '
            "FROM (SELECT rank, min(first) AS first FROM pairs GROUP BY rank) later "
            "JOIN documents ON documents.rank = later.first ORDER BY later.rank"
        )

    def matches(self, start: int, stop: int) -> tuple[list[int], list[str], list[str], list[int]]:
        """Return what `match_from` found for the ranks in `[start, stop)`.

        The four lists hold each duplicate's position, counted from `start`, and the source, file
        and offset of the document that it matches.
        """
        query = "SELECT * FROM matches WHERE rank >= ? AND rank < ? ORDER BY rank"
        rows = self._database.execute(query, [start, stop]).fetchall()
        positions = [row[0] - start for row in rows]
        sources = [sys.intern(row[1]) for row in rows]
        files = [sys.intern(row[2]) for row in rows]
        offsets = [row[3] for row in rows]
        return positions, sources, files, offsets


@contextmanager
def duplicate_index(keys: list[tuple[str, ...]]) -> Iterator[DuplicateIndex]:
    """Open an empty index in a temporary folder, which is removed afterwards."""
    import duckdb

    settings: dict[str, Any] = {
        "memory_limit": _MEMORY,
        "threads": 2,
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with duckdb.connect(f"{scratch}/duplicates.db", config=settings) as database:
                database.execute("SET enable_progress_bar = false; SET wal_autocheckpoint = '64MB'")
                yield DuplicateIndex(database, keys)
        except (
            duckdb.IOException,
            duckdb.OutOfMemoryException,
            duckdb.TransactionException,
        ) as error:
            hint = "set TMPDIR to a disk with 300 bytes free for each document"
            raise StoreError(f"deduplication ran out of room: {error}", hint) from None
