import json
from itertools import pairwise

import numpy as np
import pytest

from cuvee.formats import packing
from cuvee.releases.catalog import latest_release
from cuvee.releases.verifying import verify_release
from cuvee.spec.errors import QualityError
from tests.support.data import chat_rows, turn
from tests.support.packs import files_of, masked, packs, unpacked

LONG = {"messages": [turn("user", "Go on."), turn("assistant", "harbour " * 400)]}
LATE = {"messages": [turn("user", "harbour " * 400), turn("assistant", "Yes.")]}


def build(project, store=None, workers=1, settings=None, **packed):
    rows = [chat_rows(150), [*chat_rows(90, 1), LONG, LATE, *chat_rows(5)]]
    for number, own in enumerate(rows):
        project.write(f"{number}.jsonl", own)
    sources = [{"path": f"{number}.jsonl", "content_field": "messages"} for number in (0, 1)]
    outputs = {"megatron": {"shard_size": "9kB"}, "packed": {"length": 300, **packed}}
    project.blend(*sources, outputs=outputs, **settings or {})
    return project.build(store, workers)


def test_every_kept_conversation_is_packed_once_in_both_formats(project, monkeypatch):
    monkeypatch.setattr(packing, "WINDOW_TOKENS", 5000)
    options = {
        "format": ["parquet", "npy"],
        "settings": {"holdout": {"valid": 0.2}, "dedup": "exact"},
    }
    built = build(project, **options)
    for split in ("train", "valid"):
        documents = [*masked(built, 0, split), *masked(built, 1, split)]
        found = packs(built, split)
        assert sorted(unpacked(found)) == sorted(one for one in documents if len(one[0]) <= 300)
        assert max(len(pack["input_ids"]) for pack in found) <= 300
        assert packs(built, split, ".npy") == found
    assert len(files_of(built, "packed", suffix=".parquet")) > 2
    rows = built.manifest["output_rows"]
    assert sum(one["omitted"].get("too_long", 0) for one in rows) == 2
    assert sum(one["tokens"] for one in rows if one["split"] == "valid") == sum(
        len(pack["input_ids"]) for pack in found
    )
    (metadata,) = files_of(built, "packed", "")
    _, valid = json.loads(built.store.read(metadata["path"]))
    assert valid["max_samples_per_bin"] == max(len(pack["seq_start_id"]) for pack in found)
    assert metadata["path"].endswith("/300_metadata.jsonl")

    sources = [ids in built.documents(0) for ids, _ in unpacked(packs(built))]
    assert sum(one != other for one, other in pairwise(sources)) > len(sources) / 4
    assert build(project, "other", 2, **options).identity() == built.identity()


def test_truncation_keeps_what_still_has_an_answer_and_the_seed_moves_the_rest(project):
    built = build(project, truncate=True)
    rows = built.manifest["output_rows"][1]
    assert (rows["truncated"], rows["omitted"]) == (1, {"mask_empty": 1})
    ids, mask = masked(built, 1)[90]
    assert (ids[:300], [*mask[:299], 0]) in unpacked(packs(built))
    assert "2.1% of its documents cut or left out" in " ".join(built.result.warnings)
    other = packs(build(project, truncate=True, settings={"seed": 1}))
    assert other != packs(built)
    assert sorted(unpacked(other)) == sorted(unpacked(packs(built)))


def test_a_source_that_fits_no_pack_fails_the_gate(project):
    with pytest.raises(QualityError, match="no document that fits a pack"):
        build(project, length=8)
    assert project.published_nothing()


def test_unshifted_masks_fail_the_gate_and_damage_is_mended(project, monkeypatch):
    columns = packing.Packs.columns

    def unshifted(self):
        found = columns(self)
        return found | {"loss_mask": (np.ones_like(found["loss_mask"][0]), found["loss_mask"][1])}

    with monkeypatch.context() as patch:
        patch.setattr(packing.Packs, "columns", unshifted)
        with pytest.raises(QualityError, match="a mask is not shifted"):
            build(project)
    built = build(project)
    (project.store / files_of(built, "masks")[0]["path"]).write_bytes(b"\1")
    assert "does not match" in verify_release(latest_release(built.store, "mix"), 1).problems[0]
    for path in project.store.glob("parts/*/*.mask"):
        path.write_bytes(bytes(path.stat().st_size))
    assert build(project).identity() == built.identity()
    assert verify_release(latest_release(built.store, "mix"), 1).ok
