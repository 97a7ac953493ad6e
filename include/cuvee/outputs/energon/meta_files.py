"""What Energon reads beside the data: `.nv-meta`, metadatasets and join indexes."""

import hashlib
import sqlite3
import struct
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from cuvee.core.errors import SourceError
from cuvee.outputs.energon.tars import BLOCK, MemberSizes, padded
from cuvee.spec.media import OWN_SAMPLES, SHAPES
from cuvee.spec.recipe import Samples
from cuvee.store.base import readable_json

SPLIT_PARTS = {"train": "train", "valid": "val", "test": "test"}
# A joined source follows the holdout of the one that it joins, so all its shards are searched.
EVERY_SPLIT = "all"
_TABLES = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA page_size = 4096;
    CREATE TABLE samples (tar_file_id INTEGER NOT NULL, sample_key TEXT NOT NULL UNIQUE,
        sample_index INTEGER NOT NULL, byte_offset INTEGER, byte_size INTEGER);
    CREATE TABLE sample_parts (tar_file_id INTEGER, sample_index INTEGER, part_name TEXT,
        content_byte_offset INTEGER, content_byte_size INTEGER);
"""
_LOOKUPS = """
    CREATE INDEX idx_samples_by_tar_and_idx ON samples (tar_file_id, sample_index);
    CREATE INDEX idx_sample_parts_seq
        ON sample_parts (tar_file_id, sample_index, content_byte_offset);
"""
# Where a database records the version of the library that wrote it.
_VERSION_AT, _VERSION = 96, (3_000_000).to_bytes(4, "big")


class SampleIndex:
    """`index.sqlite`, made from each sample's key and sizes, without reading a tar."""

    def __init__(self, path: Path, samples: Iterable[tuple[str, str, MemberSizes]]) -> None:
        """Takes each sample's shard, key and parts, in the order of each shard."""
        self.path = path
        # The samples in each shard, and the samples that have each part.
        self.counts = Counter[str]()
        self.parts = Counter[str]()
        self._numbers: dict[str, int] = {}
        self._ends: Counter[str] = Counter()
        database, remaining = sqlite3.connect(path), iter(samples)
        try:
            database.executescript(_TABLES)
            while some := list(islice(remaining, 10_000)):
                self._insert(database, some)
            database.executescript(_LOOKUPS)
        finally:
            database.close()
        with path.open("r+b") as file:
            file.seek(_VERSION_AT)
            file.write(_VERSION)

    def _insert(
        self, database: sqlite3.Connection, some: list[tuple[str, str, MemberSizes]]
    ) -> None:
        samples, members = [], []
        for shard, key, parts in some:
            tar = self._numbers.setdefault(shard, len(self._numbers))
            number = self.counts[shard]
            start = end = self._ends[shard]
            for part, size in parts:
                members.append((tar, number, part, end + BLOCK, size))
                self.parts[part] += 1
                end += BLOCK + padded(size)
            samples.append((tar, key, number, start, end - start))
            self.counts[shard] += 1
            self._ends[shard] = end
        before = database.total_changes
        try:
            database.executemany("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", samples)
        except sqlite3.IntegrityError:
            key = samples[database.total_changes - before][1]
            hint = "set `key` to a column that is unique, or leave it out to have samples numbered"
            raise SourceError(f"two samples have the key `{key}`", hint) from None
        database.executemany("INSERT INTO sample_parts VALUES (?, ?, ?, ?, ?)", members)

    def shards_of(self, part: str) -> list[str]:
        """List the tars of a split, which `part` names as Energon does."""
        return [name for name in self.counts if part in (EVERY_SPLIT, name.partition("-")[0])]


def database_digest(path: Path) -> str:
    """Hash the rows of an `index.sqlite`, whichever version of SQLite laid them out."""
    hasher = hashlib.sha256()
    with closing(sqlite3.connect(path)) as database:
        for statement in database.iterdump():
            hasher.update(statement.encode())
    return hasher.hexdigest()


def dataset_uuid(folder: str) -> str:
    """Give a dataset's id, which follows from its content where Energon's own is random."""
    return str(uuid.UUID(folder))


def meta_files(
    index: SampleIndex, recipe: Samples, folder: str, is_joined: bool
) -> dict[str, bytes]:
    """Compose every file of `.nv-meta` but the database, by name."""
    shape = SHAPES[recipe.sample_type]
    # The commonest first, because Energon pays for each alternative that a sample lacks.
    suffixes = [name for name, _ in index.parts.most_common() if name not in ("txt", "json")]
    places = {shape.medium: ",".join(suffixes), shape.text: "txt", "answers": "json[answers]"}
    fields = [field for field, _ in recipe.fields]
    for field in recipe.unmapped:
        having = index.parts[places[field].partition("[")[0]]
        if having == index.counts.total():
            fields.append(field)
        elif having:
            message = f"only {having:,} of its {index.counts.total():,} samples have `{field}`"
            raise SourceError(message, "map it in `fields`, and the others are dropped and counted")
    dataset = {
        "sample_type": {"__module__": shape.module, "__class__": recipe.sample_type},
        "field_map": {field: places[field] for field in fields},
    }
    parts = list(SPLIT_PARTS.values())
    if is_joined:
        parts.append(EVERY_SPLIT)
    splits = {"split_parts": {part: index.shards_of(part) for part in parts}, "exclude": []}
    return {
        ".info.json": readable_json({"shard_counts": dict(index.counts)}),
        "split.yaml": as_yaml(splits).encode(),
        "dataset.yaml": as_yaml(dataset).encode(),
        "crude.yaml": as_yaml(
            {"__module__": "megatron.energon", "__class__": "CrudeWebdataset"}
        ).encode(),
        "index.uuid": dataset_uuid(folder).encode(),
    }


def metadataset(splits: dict[str, Any]) -> str:
    """Compose a metadataset's YAML from what each of its splits holds."""
    return as_yaml(
        {"__module__": "megatron.energon", "__class__": "MetadatasetV2", "splits": splits}
    )


def join_entry(media: str, texts: str, nonmatch: str) -> dict[str, Any]:
    """Describe the join of two datasets, given their paths, for a metadataset."""
    return {
        "join": [{"path": media}, {"path": texts, "split_part": EVERY_SPLIT, "nonmatch": nonmatch}],
        "joiner": {"__module__": OWN_SAMPLES, "__function__": "with_text"},
    }


def join_index_name(media_folder: str, text_folder: str, nonmatch: str) -> str:
    """Name a join's index as Energon would, so that it finds this one and builds none.

    The name leaves out the split, so each split has its own metadataset.
    """
    datasets = ((media_folder, "error"), (text_folder, nonmatch))
    text = "".join(f"\0uuid={dataset_uuid(f)}\0excludes=\0nonmatch={how}\0" for f, how in datasets)
    return f"join_index_{hashlib.sha256(text.encode()).hexdigest()}.bin"


JOIN_HEADER = b"JIDX0001" + struct.pack("<q", 2)


def join_rows(media: SampleIndex, texts: SampleIndex, part: str) -> Iterator[tuple[str, bytes]]:
    """Give each key in a split of `media`, and its row of the join index: empty if unmatched."""
    database = sqlite3.connect(media.path)
    query = (
        "SELECT sample_key, a.byte_offset, a.byte_size, b.tar_file_id, b.byte_offset, b.byte_size "
        "FROM samples a LEFT JOIN texts.samples b USING (sample_key) "
        "WHERE a.tar_file_id = ? ORDER BY a.sample_index"
    )
    try:
        database.execute("ATTACH DATABASE ? AS texts", [str(texts.path)])
        numbers = {shard: number for number, shard in enumerate(media.counts)}
        for within, shard in enumerate(media.shards_of(part)):
            for key, *places in database.execute(query, [numbers[shard]]):
                is_matched = places[-1] is not None
                yield key, struct.pack("<6q", within, *places) if is_matched else b""
    finally:
        database.close()


def as_yaml(value: object) -> str:
    """Write YAML with keys in the given order, and no folded lines."""
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=1000)
