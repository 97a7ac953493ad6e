import gzip
import io
import json
import os
import random
from contextlib import suppress

import pytest
from PIL import Image

from cuvee.authoring.lock import write_lock
from cuvee.config.blend_file import load_blend
from cuvee.core.errors import SourceError
from cuvee.sources import cuts
from cuvee.sources.media import loading
from cuvee.sources.media.decoding import Medium, examine
from cuvee.spec.reasons import RowError
from tests.support.data import jsonl, parquet, table
from tests.support.media import (
    CAPTIONS,
    ENERGON,
    captioned_folder,
    captions,
    clip,
    picture,
    samples,
    sound,
    tar,
)

COUNT = 12
EXPECTED = [{"png": picture(n), "txt": f"photo {n}".encode()} for n in range(COUNT)]


def build(project, *sources, store=None, workers=1, **settings):
    project.blend(*sources, **{"tokenizer": None} | ENERGON | settings)
    return project.build(store, workers)


def files_in(layout):
    """The same samples, and the `fields` that find them."""
    rows = [{"file_name": f"in/{n}.png", "text": f"photo {n}"} for n in range(COUNT)]
    images = {f"in/{n}.png": picture(n) for n in range(COUNT)}
    members = {}
    for n, row in enumerate(rows):
        members |= {f"./a/{n}.PNG": picture(n), f"./a/{n}.json": json.dumps({"of": [row]}).encode()}
    in_tar = {"image": "jpg,png", "caption": "json[of][0][text]"}
    embedded = [
        {"image": {"bytes": picture(n), "path": "x"}, "caption": f"photo {n}"} for n in range(COUNT)
    ]
    cells = [("file_name", "text"), *((r["file_name"].replace("/", "\\"), r["text"]) for r in rows)]
    return {
        "jsonl": (
            {"metadata.jsonl": jsonl(rows), "stats.json": b"{}", **images},
            CAPTIONS["fields"],
        ),
        "csv": ({"metadata.csv": table(cells, ";", "utf-8-sig"), **images}, CAPTIONS["fields"]),
        "tar": ({"0.tar": tar(members), "0_stats.json": b"{}"}, in_tar),
        "tar.gz": ({"0.tar.gz": gzip.compress(tar(members))}, in_tar),
        "parquet": ({"0.parquet": parquet(embedded, row_group_size=5)}, {}),
        "binary": (
            {"0.parquet": parquet([r | {"image": r["image"]["bytes"]} for r in embedded])},
            {},
        ),
    }[layout]


@pytest.mark.parametrize("layout", ["jsonl", "csv", "tar", "tar.gz", "parquet", "binary"])
def test_every_layout_gives_the_same_samples_however_it_is_cut(project, layout, monkeypatch):
    monkeypatch.setattr(cuts, "PART_SIZE", 5000)
    monkeypatch.setattr(loading, "BATCH_SIZE", 600)
    files, fields = files_in(layout)
    for name, data in files.items():
        project.write(f"data/{name}", data)
    built = build(project, {"path": "data", **CAPTIONS, "fields": fields})
    assert list(samples(built).values()) == EXPECTED
    assert (built.result.parts.built > 1, built.manifest["tokenizer"]) == (True, None)
    if layout in ("jsonl", "csv"):
        assert [row["line"] - (layout == "csv") for row in built.ledger()] == [*range(1, COUNT + 1)]


@pytest.mark.parametrize("layout", ["jsonl", "tar", "parquet"])
def test_the_hub_serves_each_layout(project, hub, layout):
    files, fields = files_in(layout)
    hub.commit(
        "acme/photos",
        {f"train/{name}": data for name, data in files.items() if "stats" not in name},
    )
    built = build(project, {"hf_dataset": "acme/photos", **CAPTIONS, "fields": fields})
    assert list(samples(built).values()) == EXPECTED


@pytest.mark.full
@pytest.mark.parametrize("layout", ["jsonl", "tar", "parquet"])
def test_s3_serves_each_layout(project, s3, layout):
    from cuvee.store import open_store

    files, fields = files_in(layout)
    for name, data in files.items():
        open_store(s3).put(f"data/{name}", data)
    built = build(project, {"path": f"{s3}/data", **CAPTIONS, "fields": fields})
    assert list(samples(built).values()) == EXPECTED


def test_bad_files_are_dropped_by_reason_and_nothing_outside_is_read(project):
    source, secret = captioned_folder(project, 1), project.write("secret.png", picture(99))
    bad = {
        "cut.png": picture(1)[:-200],
        "cut.jpg": picture(2, (64, 64), "JPEG")[:-500],
        "page.png": b"<html>",
        "huge.png": picture(3, (200, 200)),
        "named-wrongly.png": picture(4, form="JPEG"),
    }
    for name, data in bad.items():
        project.write(f"photos/{name}", data)
    os.symlink(secret, project.folder / "photos/link.png")
    names = ["0.png", *bad, "gone.png", "../secret.png", str(secret), "link.png", None]
    rows = [{"file_name": name, "text": "a"} for name in names] + [
        {"file_name": "0.png", "text": " "}
    ]
    project.write("photos/metadata.jsonl", rows)
    built = build(project, source | {"max_pixels": 30_000})
    assert built.rows["dropped"] == {
        "empty": 1,
        "missing_field": 1,
        "missing_file": 1,
        "outside_source": 3,
        "too_many_pixels": 1,
        "undecodable": 3,
    }
    assert [list(parts) for parts in samples(built).values()] == [["png", "txt"], ["jpg", "txt"]]


def test_members_that_leave_a_tar_are_refused_and_a_damaged_tar_fails(project):
    members = {
        "ok.png": picture(0),
        "../up.png": picture(1),
        "/root.png": picture(2),
        "link.png": "ok.png",
    }
    source = {"path": "a.tar", "sample_type": "ImageSample", "fields": {"image": "png"}}
    project.write("a.tar", data := tar(members))
    assert build(project, source).rows["dropped"] == {"outside_source": 3}
    for damaged in (data[:2000], data[:1536], data[:1536] + b"x" * 512 + data[2048:], b""):
        project.write("a.tar", damaged)
        with pytest.raises(SourceError, match="damaged or cut short"):
            build(project, source)


def test_clips_are_decoded_and_filtered_by_duration(project):
    sounds = {f"1.{form}": sound(1, form) for form in ("wav", "flac", "mp3", "ogg")}
    sounds |= {"long.wav": sound(3), "cut.flac": sound(2, "flac")[:3000], "mute.mp4": clip(1)}
    sounds["list.wav"] = b"ffconcat version 1.0\nfile 1.wav\n"
    clips = {
        "1.mp4": clip(1),
        "1.mkv": clip(1, "matroska"),
        "long.mp4": clip(3),
        "cut.mp4": clip(1)[:900],
    }
    sources = []
    for kind, files in (("audio", sounds), ("video", clips)):
        for name, data in files.items():
            project.write(f"{kind}/{name}", data)
        project.write(f"{kind}/metadata.jsonl", [{kind: name} for name in files])
        sources.append({"path": kind, "sample_type": f"{kind.title()}Sample"})
    built = build(project, *sources, curation=[{"media": {"max_seconds": 2}}, "gopher_quality"])
    assert [list(parts) for n in (0, 1) for parts in samples(built, n).values()] == [
        [form] for form in ("wav", "flac", "mp3", "ogg", "mp4", "mkv")
    ]
    assert [source["rows"]["dropped"] for source in built.sources] == [
        {"media.max_seconds": 1, "undecodable": count} for count in (3, 1)
    ]


@pytest.mark.parametrize("form", ["wav", "flac", "mp3", "ogg", "matroska", "avi"])
def test_a_clip_that_is_cut_short_is_undecodable(form):
    is_video = form in ("matroska", "avi")
    data, kind = (clip(5, form, sound=True), "video") if is_video else (sound(5, form), "audio")
    assert examine(data, kind, 10**6, True).seconds == pytest.approx(5, abs=0.3)
    with pytest.raises(RowError, match="undecodable"):
        examine(data[: len(data) // 2], kind, 10**6, True)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_is_kept_only_if_pillow_decodes_it(mode, progressive):
    file, rng = io.BytesIO(), random.Random(0)
    image = Image.open(io.BytesIO(picture(0, (40, 24)))).convert(mode)
    image.save(file, "JPEG", progressive=progressive)
    whole = file.getvalue()
    assert examine(whole, "image", 10**6, True) == Medium("jpg", len(whole), 40, 24)
    for _ in range(200):
        data = bytearray(whole[: rng.choice([None, rng.randrange(len(whole))])] or whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        with suppress(RowError):
            found = examine(bytes(data), "image", 10**6, True)
            assert Image.open(io.BytesIO(data)).convert("RGB").size == (found.width, found.height)


def test_values_that_only_look_right_are_dropped_or_refused(project):
    source, deep = captioned_folder(project, 2), io.BytesIO()
    Image.new("I;16", (4, 4), 30_000).save(deep, "PNG")
    project.write("photos/deep.png", deep.getvalue())
    rows = [("0", "a"), ("1", float("nan")), ("deep", "b")]
    lines = (json.dumps({"file_name": f"{name}.png", "text": text}) for name, text in rows)
    project.write("photos/metadata.jsonl", "\n".join(lines))
    project.write("photos/metadata.old.jsonl", [{"file_name": "0.png", "text": "stale"}])
    built = build(project, source)
    assert (captions(built), built.rows["dropped"]) == (
        ["a"],
        {"missing_field": 1, "undecodable": 1},
    )
    with pytest.raises(SourceError, match="no `licence` in any kept row"):
        build(project, source | {"metadata": "licence"})
    project.write("photos/metadata.csv", "file_name,text\n0.png,a")
    with pytest.raises(SourceError, match="several metadata tables"):
        build(project, source)


def test_other_splits_never_join_the_training_data_unnoticed(project, hub):
    for split in ("train", "test"):
        source = captioned_folder(project, 1, f"all/{split}")
    assert "takes all of test, train" in build(project, source | {"path": "all"}).result.warnings[0]
    splits = [{"split": s, "path": [f"{s}/*", "metadata.jsonl"]} for s in ("train", "test")]
    card = json.dumps({"configs": [{"config_name": "default", "data_files": splits}]})
    files = {f"{split}/{n}.png": picture(n) for split in ("train", "test") for n in (0, 1)}
    listed = jsonl([{"file_name": name, "text": "a"} for name in files])
    hub.commit("acme/both", files | {"metadata.jsonl": listed, "README.md": f"---\n{card}\n---\n"})
    with pytest.raises(SourceError, match="media of other splits too"):
        build(project, {"hf_dataset": "acme/both", **CAPTIONS})


def test_captions_are_curated_and_copies_dropped(project):
    source = captioned_folder(project, 2)
    project.write("photos/small.png", picture(0, (4, 4)))
    project.write("photos/copy.png", picture(0))
    pairs = [
        ("0", "ask a@b.org"),
        ("copy", "ask a@b.org"),
        ("0", "other"),
        ("small", "a"),
        ("1", "b"),
    ]
    rows = [
        {"file_name": f"{n}.png", "text": text, "by": {"who": f"{n}@b.org"}} for n, text in pairs
    ]
    project.write("photos/metadata.jsonl", rows)
    steps = [
        {"media": {"min_width": 8}},
        {"where": {"by[who]": {"not_equals": "1@b.org"}}},
        "redact",
    ]
    built = build(project, source | {"metadata": "by"}, curation=steps, dedup="exact")
    assert captions(built) == ["ask email@example.com", "other"]
    assert {p["json"] for p in samples(built).values()} == {b'{"by":{"who":"email@example.com"}}'}
    assert built.rows["dropped"] == {"dedup.exact": 1, "media.min_width": 1, "where.by-who": 1}


def test_a_changed_image_changes_the_release_and_breaks_the_lock(project):
    source = captioned_folder(project, COUNT)
    first = build(project, source)
    assert build(project, source, store="other", workers=2).identity() == first.identity()
    assert build(project, source).result.parts.built == 0
    project.write("photos/3.png", picture(77))
    assert list(samples(build(project, source)).values())[3]["png"] == picture(77)
    write_lock(first.store, load_blend(project.path))
    project.write("photos/3.png", picture(3))
    with pytest.raises(SourceError, match=r"the media beside metadata\.jsonl changed"):
        project.build()


def test_a_tar_whose_samples_lie_apart_says_so(project):
    source = {"sample_type": "CaptioningSample", "fields": {"image": "png", "caption": "txt"}}
    members = {f"{n}.png": picture(n) for n in range(3)} | {f"{n}.txt": b"a" for n in (2, 1, 0)}
    with pytest.raises(SourceError, match=r"1\.png and 1\.txt apart.*\n\nhint: .*--sort=name"):
        project.build_file(tar(members), "a.tar", ENERGON, **source)
    # A key that comes again with the same parts is another sample.
    whole = tar({"0.png": picture(0), "0.txt": b"a", "1.png": picture(1), "1.txt": b"b"})
    twice = whole[: -(-len(whole.rstrip(b"\0")) // 512) * 512] + whole
    assert captions(project.build_file(twice, "a.tar", ENERGON, **source)) == ["a", "b"] * 2
