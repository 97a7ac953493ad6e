"""The usual way to an Energon dataset: `webdataset` writes tars, and `energon prepare` indexes."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from webdataset import ShardWriter


def samples(data: Path) -> Iterator[tuple[bytes, str]]:
    if data.suffix == ".parquet":
        import pyarrow.parquet as pq

        for batch in pq.ParquetFile(data).iter_batches(1000):
            yield from ((row["image"]["bytes"], row["text"]) for row in batch.to_pylist())
    else:
        for row in map(json.loads, (data / "metadata.jsonl").open()):
            yield (data / row["file_name"]).read_bytes(), row["text"]


def main(data: str, folder: str) -> None:
    with ShardWriter(f"{folder}/train-%05d.tar", maxsize=2**28, verbose=0) as shards:
        for number, (image, text) in enumerate(samples(Path(data))):
            shards.write({"__key__": f"{number:08}", "jpg": image, "txt": text})
    energon = str(Path(sys.executable).with_name("energon"))
    options = ["--non-interactive", "--num-workers", "1", "--split-ratio", "1,0,0"]
    options += ["--sample-type", "CaptioningSample"]
    options += ["--field-map", json.dumps({"image": "jpg", "caption": "txt"})]
    os.execv(energon, [energon, "prepare", folder, *options])


if __name__ == "__main__":
    main(*sys.argv[1:])
