"""Seeded blends full of duplicates, and a record of what a released version made of each.

Run it once for a release, with that release's code first on the path:

    python -m tests.released.dedup_blends > tests/released/COMMIT/dedup.json
"""

import json
import random
import tempfile
from pathlib import Path

import yaml
from cuvee.spec.errors import CuveeError
from cuvee.steps.tickets import Request

from cuvee.runners.local import build
from tests.support.data import WORDS, jsonl

SEEDS = range(40)
RECORDED = Path(__file__).parent / "969ba0d"
# Japanese is left out, because its signatures have been corrected since.
_WORDS = [word for word in WORDS if word.isascii()]


def write_blend(folder, seed):
    """Sources that draw on one pool of texts, some of them edited a little, under any caps."""
    rng = random.Random(seed)
    pool = [rng.choices(_WORDS, k=rng.randint(20, 70)) for _ in range(rng.choice([300, 900]))]

    def row():
        words = list(rng.choice(pool))
        if rng.random() < 0.3:
            words[rng.randrange(len(words))] = rng.choice(_WORDS)
        return {"text": " ".join(words), "score": rng.randrange(10)}

    sources = []
    for number in range(rng.randint(2, 5)):
        (folder / f"s{number}").mkdir()
        for file in range(rng.randint(1, 7)):
            rows = [row() for _ in range(rng.randint(15, 70))]
            (folder / f"s{number}/{file}.jsonl").write_bytes(jsonl(rows))
        sources.append({"path": f"s{number}", "weight": rng.randint(1, 3)})
        if rng.random() < 0.3:
            sources[-1]["max_samples"] = rng.randint(20, 150)

    blend = {"tokenizer": str(RECORDED / "tokenizer"), "seed": seed, "sources": sources}
    blend["dedup"] = rng.choice(["exact", "near", {"method": "near", "bands": 5, "rows": 3}])
    if rng.random() < 0.7:
        blend["target_tokens"] = rng.randint(4_000, 12_000) * len(sources)
        blend["outputs"] = {"megatron": {"shard_size": rng.choice([6_000, 10**6])}}
    if rng.random() < 0.5:
        blend["holdout"] = {"valid": 0.1, "test": 0.05}
    if rng.random() < 0.5:
        blend["curation"] = [{"where": {"score": {"min": 2}}}]
    (folder / "mix.yaml").write_text(yaml.safe_dump(blend))
    return folder / "mix.yaml"


def outcome(blend, workers=1):
    """What building gives. A ledger's digest covers every row's verdict and match."""
    store = blend.parent / "store"
    try:
        result = build(Request(blend=str(blend), store=str(store)), workers)
    except CuveeError as error:
        return {"error": error.message}
    manifest = json.loads(Path(result.manifest).read_text())
    return {
        "release": manifest["release"],
        "dropped": [source["rows"]["dropped"] for source in manifest["sources"]],
        "ledgers": [one["digest"] for source in manifest["sources"] for one in source["ledgers"]],
    }


if __name__ == "__main__":
    lines = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as name:
            lines.append(json.dumps(outcome(write_blend(Path(name), seed))))
    print("[\n" + ",\n".join(lines) + "\n]")
