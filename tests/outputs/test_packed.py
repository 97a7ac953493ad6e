import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuvee.core.errors import BlendError, QualityError, TokenizerError
from cuvee.outputs.packed import packing
from cuvee.releases.catalog import latest_release
from cuvee.releases.verify import verify_release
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


def padded(document, multiple, eos):
    ids, mask = document
    while (len(ids) - 1) % multiple:
        ids, mask = [*ids, eos], [*mask, 0]
    return ids, mask


def test_padding_aligns_what_readers_feed_and_is_counted_apart(project, monkeypatch):
    monkeypatch.setattr(packing, "WINDOW_TOKENS", 5000)
    holdout = {"holdout": {"valid": 0.2}}
    built = build(project, pad_to_multiple=12, format=["parquet", "npy"], settings=holdout)
    eos, (metadata,) = built.manifest["tokenizer"]["eod_id"], files_of(built, "packed", "")
    entries = json.loads(built.store.read(metadata["path"]))
    for split, entry in zip(("valid", "train"), entries[::-1], strict=True):
        documents = [*masked(built, 0, split), *masked(built, 1, split)]
        documents = [one for one in documents if len(one[0]) <= 289]
        found = packs(built, split)
        assert sorted(unpacked(found)) == sorted(padded(one, 12, eos) for one in documents)
        assert max(len(pack["input_ids"]) for pack in found) <= 300
        assert packs(built, split, ".npy") == found
        tokens = sum(len(ids) for ids, _ in documents)
        padding = sum(len(pack["input_ids"]) for pack in found) - tokens
        rows = [one for one in built.manifest["output_rows"] if one["split"] == split]
        files = [files_of(built, "packed", split, suffix) for suffix in (".parquet", ".npy")]
        for counted in (rows, *files):
            assert sum(one["tokens"] for one in counted) == tokens
            assert sum(one["padding"] for one in counted) == padding
        assert entry["packing_efficiency"] == round(100 * tokens / len(found) / 300, 2)
    room = 300 * len(found)
    fill = f"{tokens / room:.1%} full; padding takes another {padding / room:.1%}"
    assert fill in project.cuvee("inspect", "mix").stdout
    assert fill in built.file("report.html")
    assert verify_release(latest_release(built.store, "mix"), 1).ok


@given(
    st.lists(st.integers(2, 60), min_size=1), st.integers(2, 8), st.integers(2, 6), st.booleans()
)
def test_padding_never_overfills_a_pack_or_is_trained(lengths, multiple, times, truncate):
    length, masks = multiple * times, [[1] * (count - 1) + [0] for count in lengths]
    given = packing.Sequences(
        np.full(sum(lengths), 7), np.concatenate(masks).astype(np.uint8), np.array(lengths)
    )
    fitted = packing.fit(given, length, truncate, packing.Padding(multiple, eos_id=1))
    found = []
    for group in packing.pack(given, fitted, length, 0):
        columns = group.columns()
        assert np.diff(columns["input_ids"][1]).max() <= length
        ids, masks, ends = (
            group.sequences.ids,
            group.sequences.masks,
            group.sequences.lengths.cumsum(),
        )
        found += [(ids[a:b].tolist(), masks[a:b].tolist()) for a, b in pairwise([0, *ends])]
    most = length - multiple + 1
    kept = [min(count, most) for count in lengths if truncate or count <= most]
    wanted = [padded(([7] * count, [1] * (count - 1) + [0]), multiple, 1) for count in kept]
    assert sorted(found) == sorted(wanted)


def test_padding_enters_ids_and_manifests_only_when_it_is_used(project):
    plain = build(project)
    assert build(project, "other", pad_to_multiple=1).file("manifest.json") == plain.file(
        "manifest.json"
    )
    assert "pad" not in json.dumps([plain.manifest[key] for key in ("files", "output_rows")])
    builds = [plain, build(project, pad_to_multiple=4), build(project, pad_to_multiple=6)]
    assert len({built.result.release for built in builds}) == 3
    assert len({files_of(built, "packed")[0]["path"] for built in builds}) == 3


def _trained(padded, own):
    """As if the mask went on to the first token of the padding."""
    padded.masks[(padded.starts + own.lengths - 1)[padded.lengths > own.lengths]] = 1
    return padded


def _with_another_token(padded, own):
    padded.ids[(padded.starts + own.lengths)[padded.lengths > own.lengths]] = 9
    return padded


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (_trained, "its masks train"),
        (_with_another_token, "its padding is not all untrained EOS tokens"),
        (lambda padded, own: own, "not padded to a multiple of 12"),
    ],
)
def test_wrong_padding_fails_the_gate_and_verify(project, monkeypatch, spoil, problem):
    added_to = packing.Padding.added_to
    monkeypatch.setattr(
        packing.Padding, "added_to", lambda self, own: spoil(added_to(self, own), own)
    )
    with pytest.raises(QualityError, match=problem):
        build(project, pad_to_multiple=12)
    assert project.published_nothing()
    with monkeypatch.context() as patch:
        patch.setattr("cuvee.outputs.packed.output.pack_problems", lambda *given: [])
        built = build(project, pad_to_multiple=12)
    assert problem in " ".join(verify_release(latest_release(built.store, "mix"), 1).problems)


@pytest.mark.parametrize("multiple", [0, 16, 300, 600])
def test_a_multiple_must_divide_the_length_and_leave_room(project, multiple):
    problem = "should be a multiple of `pad_to_multiple`" if multiple else "greater than 0"
    with pytest.raises(BlendError, match=problem):
        build(project, pad_to_multiple=multiple)


def test_padding_needs_an_eos_token(project):
    project.tokenizer = str(shutil.copytree(project.tokenizer, project.folder / "tokenizer"))
    config = json.loads((project.folder / "tokenizer/tokenizer_config.json").read_text())
    project.write("tokenizer/tokenizer_config.json", json.dumps(config | {"eos_token": None}))
    with pytest.raises(TokenizerError, match="pads with the EOS token"):
        build(project, pad_to_multiple=4)
