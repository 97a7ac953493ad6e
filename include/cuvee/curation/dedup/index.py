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
    """Documents have a `rank`, their place (`source`, `file`, `offset`), and columns of keys."""

    def __init__(self, database: Any, keys: list[tuple[str, ...]]) -> None:
        """Two documents match if they agree on all the columns of any one key."""
        self._database, self._keys = database, keys
        columns = "".join(f", {column} UBIGINT" for key in keys for column in key)
        place = 'rank BIGINT, source VARCHAR, file VARCHAR, "offset" BIGINT'
        database.execute(f"CREATE TABLE documents ({place}{columns})")

    def add(self, documents: pa.Table) -> None:
        self._database.from_arrow(documents).insert_into("documents")

    def forget_from(self, rank: int) -> None:
        self._database.execute("DELETE FROM documents WHERE rank >= ?", [rank])

    def match_from(self, rank: int) -> None:
        """Find, for each duplicate from this rank on, the first document that it matches."""
        run = self._database.execute
        run("CREATE OR REPLACE TABLE pairs (rank BIGINT, first BIGINT)")
        # A key at a time, which keeps each group-by small.
        for columns in map(", ".join, self._keys):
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
        """The duplicates among these ranks, counted from `start`, and the places they match."""
        query = "SELECT * FROM matches WHERE rank >= ? AND rank < ? ORDER BY rank"
        rows = self._database.execute(query, [start, stop]).fetchall()
        sources, files = ([sys.intern(row[column]) for row in rows] for column in (1, 2))
        return [row[0] - start for row in rows], sources, files, [row[3] for row in rows]


@contextmanager
def duplicate_index(keys: list[tuple[str, ...]]) -> Iterator[DuplicateIndex]:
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
