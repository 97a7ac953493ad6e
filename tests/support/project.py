"""A folder with a blend and a store, and what was published from it."""

import json
import os
import struct
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from cuvee.authoring.dry_run import forecast
from cuvee.runners import local
from cuvee.spec.requests import Request
from cuvee.stages.resolve import temporary_run
from cuvee.store import open_store
from tests.support.data import jsonl


@cache
def reference(tokenizer):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(str(tokenizer))


def read_shard(store, prefix):
    """Documents as arrays of ids, read without any of Cuvee's format code."""
    index = store.read(f"{prefix}.idx")
    magic, version, code, sequences, _ = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    ids = np.frombuffer(store.read(f"{prefix}.bin"), {8: "<u2", 4: "<i4"}[code])
    ends = np.cumsum([0, *np.frombuffer(index, "<i4", sequences, 34)])
    assert ends[-1] == len(ids)
    return [ids[start:end] for start, end in pairwise(ends)]


def read_pair(prefix):
    folder, name = os.path.split(os.path.abspath(prefix))
    return [ids.tolist() for ids in read_shard(open_store(folder), name)]


class Published:
    def __init__(self, result):
        self.result = result
        self.store = open_store(result.store)
        self.folder = f"blends/{result.blend}/releases/{result.release}"
        self.manifest = json.loads(self.file("manifest.json"))
        self.sources = self.manifest["sources"]
        self.rows = self.sources[0]["rows"]

    def file(self, name):
        return self.store.read(f"{self.folder}/{name}").decode()

    def arrays(self, source=0, split="train"):
        shards = [shard for shard in self.sources[source]["shards"] if shard["split"] == split]
        return [ids for shard in shards for ids in read_shard(self.store, shard["prefix"])]

    def documents(self, source=0, split="train"):
        return [ids.tolist() for ids in self.arrays(source, split)]

    def texts(self, source=0, split="train", special=False):
        tokenizer = reference(self.manifest["tokenizer"]["name"])
        documents = self.documents(source, split)
        return [tokenizer.decode(ids, skip_special_tokens=not special) for ids in documents]

    def ledger(self, source=0):
        paths = [ledger["path"] for ledger in self.sources[source]["ledgers"]]
        tables = [pq.read_table(pa.BufferReader(self.store.read(path))) for path in paths]
        return [row for table in tables for row in table.to_pylist()]

    def identity(self):
        """What "the same release" means: the id and every hash."""
        return (
            self.manifest["release"],
            [(s["shards"], s["ledgers"]) for s in self.sources],
            self.manifest["files"],
        )


class Project:
    def __init__(self, folder, tokenizer):
        self.folder, self.tokenizer = Path(folder), str(tokenizer)
        self.path, self.store = self.folder / "mix.yaml", self.folder / "store"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = jsonl(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def blend(self, *sources, **settings):
        sources = [{"path": source} if isinstance(source, str) else source for source in sources]
        blend = {"tokenizer": self.tokenizer, **settings, "sources": sources}
        return self.write(self.path.name, yaml.safe_dump(blend, sort_keys=False))

    def build(self, store=None, workers=1, **request):
        store = store or self.store
        store = str(store if "://" in str(store) else self.folder / store)
        return Published(
            local.build(Request(blend=str(self.path), store=store, **request), workers)
        )

    def plan(self):
        with temporary_run(Request(blend=str(self.path), store=str(self.store))) as run:
            return forecast(run)

    def build_file(self, content, name="data.jsonl", blend=None, **source):
        self.write(name, content)
        self.blend({"path": name, **source}, **(blend or {}))
        return self.build()

    def cuvee(self, *arguments, status=0, module="cuvee", **environment):
        """The real command, in a process of its own."""
        process = subprocess.run(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr
        return process

    def published_nothing(self):
        return not (self.store / "blends").exists()
