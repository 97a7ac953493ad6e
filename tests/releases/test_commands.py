import json
import shutil

import pytest

from cuvee.core.errors import NewerFormatError, QualityError, StoreError
from cuvee.parts import ledger
from cuvee.releases import pull
from cuvee.store.local import LocalStore
from tests.support.data import jsonl, text_rows


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_rollback_holds_against_a_rebuild_but_not_against_news(project, cuvee):
    first = project.build_file(text_rows(200)).result.release
    second = project.build_file(text_rows(210)).result.release
    assert cuvee("promote", f"mix@{first}", "--json")["previous"] == second
    assert project.build().result.latest == "rolled_back"
    listed = cuvee("releases", "mix", "--json")
    assert [(r["release"], r["latest"], r["rolled_back"]) for r in listed] == [
        (second, False, True),
        (first, True, False),
    ]
    assert "rolled back" in cuvee("releases")
    cuvee("promote", f"mix@{second}")
    assert not any(entry["rolled_back"] for entry in cuvee("releases", "--json"))
    cuvee("promote", f"mix@{first}")
    assert project.build_file(text_rows(220)).result.latest == "moved"


def test_undoing_an_old_rollback_still_bars_the_newer_release_that_it_leaves(project, cuvee):
    earliest, second = (project.build_file(text_rows(count)).result.release for count in (200, 210))
    cuvee("promote", f"mix@{earliest}")
    assert project.build_file(text_rows(220)).result.latest == "moved"
    cuvee("promote", f"mix@{second}")
    assert project.build().result.latest == "rolled_back"
    assert cuvee("inspect", "mix", "--json")["release"] == second


def test_a_release_that_lacks_a_shard_cannot_be_promoted(project, built, cuvee):
    next(project.store.glob("shards/*.bin")).unlink()
    with pytest.raises(StoreError, match="lacks shards/"):
        cuvee("promote", "mix")


def test_diff(project, hub, cuvee):
    old = hub.commit(
        "acme/web", {f"{name}.jsonl": jsonl(text_rows(50, seed=name)) for name in "ab"}
    )
    project.write("x.jsonl", text_rows(50))
    web = {"hf_dataset": "acme/web", "files": "*.jsonl"}
    project.blend(web, "x.jsonl")
    before = project.build()
    new = hub.commit(
        "acme/web", {"a.jsonl": None, "b.jsonl": jsonl(text_rows(9)), "c.jsonl": '{"text": "c"}'}
    )
    project.blend(
        web | {"weight": 3, "append_eod": False},
        {"path": "x.jsonl", "name": "y", "weight": 1},
        seed=7,
    )
    after = project.build()
    found = cuvee("diff", f"mix@{before.result.release}", "mix", "--json")
    assert found["settings"] == {"seed": {"before": 42, "after": 7}}
    assert [(s["name"], s["status"]) for s in found["sources"]] == [
        ("web", "changed"),
        ("y", "added"),
        ("x", "removed"),
    ]
    changes = {key: (c["before"], c["after"]) for key, c in found["sources"][0]["changes"].items()}
    assert changes["commit"] == (old, new)
    assert changes["tokens"] == (before.sources[0]["tokens"], after.sources[0]["tokens"])
    assert (changes["requested_share"], changes["append_eod"]) == ((0.5, 0.75), (None, False))
    assert found["sources"][0]["files"] == {
        "added": ["c.jsonl"],
        "removed": ["a.jsonl"],
        "changed": ["b.jsonl"],
    }
    assert "requested_share: 50.00% -> 75.00%" in cuvee(
        "diff", f"mix@{before.result.release}", "mix"
    )
    assert {s["status"] for s in cuvee("diff", "mix", "mix", "--json")["sources"]} == {"unchanged"}


def test_verify_finds_damage_in_any_file(project, built, cuvee):
    assert "is sound" in cuvee("verify", "mix")
    patterns = ["shards/*.bin", "shards/*.idx", "ledgers/*.parquet", "listings/*", "tokenizers/*"]
    patterns += [f"{built.folder}/{name}" for name in ("data_blend.txt", "per_split.json")]
    for pattern in patterns:
        path = min(project.store.glob(pattern))
        sound = path.read_bytes()
        for damage in (
            flip,
            lambda path: path.write_bytes(path.read_bytes()[:-2]),
            type(path).unlink,
        ):
            damage(path)
            with pytest.raises(QualityError, match=path.stem):
                cuvee("verify", "mix")
            path.write_bytes(sound)


def test_verify_takes_a_prefix_and_a_moved_store(project, built, cuvee):
    shard = built.sources[0]["shards"][0]
    found = cuvee("verify", project.store / f"{shard['prefix']}.idx", "--json")
    assert (found["documents"], found["tokens"]) == (shard["documents"], shard["tokens"])
    with pytest.raises(QualityError, match=r"nothing\.idx does not exist"):
        cuvee("verify", "./nothing")
    shutil.move(project.store, project.folder / "moved")
    assert "earlier location" in cuvee("verify", "mix", "--store", "moved", "--json")["warnings"][0]


@pytest.mark.full
def test_verify_takes_a_pair_that_megatron_wrote(real_data, cuvee):
    prefix = real_data / "megatron/ag_news_prompt_targets_document"
    assert cuvee("verify", prefix, "--json")["documents"] == 100


def test_pull_resumes_repairs_and_names_local_paths(project, built, cuvee, monkeypatch):
    monkeypatch.setattr(pull, "RANGE_SIZE", 1000)
    disk, read = project.folder / "disk", LocalStore.read

    def cut_off(store, key, start=0, end=None):
        if key.endswith(".bin") and start >= 8000:
            raise StoreError("the network went away", "")
        return read(store, key, start, end)

    whole = cuvee("pull", "mix", "elsewhere", "--json")["bytes_copied"]
    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "read", cut_off)
        with pytest.raises(StoreError, match="went away"):
            cuvee("pull", "mix", disk)
    assert not (disk / "data_blend.txt").exists()
    assert list(disk.glob("shards/*.partial"))
    held = sum(path.stat().st_size for path in disk.glob("*/*"))
    assert cuvee("pull", "mix", disk, "--json")["bytes_copied"] == whole - held
    assert cuvee("pull", "mix", disk, "--json")["bytes_copied"] == 0
    flip(damaged := min(disk.glob("shards/*.bin")))
    assert cuvee("pull", "mix", disk, "--json")["bytes_copied"] == damaged.stat().st_size
    expected = built.file("data_blend.txt").replace(str(project.store), str(disk))
    assert (disk / "data_blend.txt").read_text() == expected
    shutil.rmtree(project.store)
    verdict = cuvee("verify", "mix", "--store", disk, "--json")
    assert (verdict["ok"], verdict["warnings"]) == (True, [])


def test_pull_refuses_a_damaged_shard(project, built, cuvee):
    flip(min(project.store.glob("shards/*.bin")))
    with pytest.raises(StoreError, match="does not match its hash"):
        cuvee("pull", "mix", "disk")
    assert not (project.folder / "disk/blends").exists()


def test_newer_formats_are_refused(project, built, cuvee, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "FORMAT", 0)
        with pytest.raises(NewerFormatError, match=r"\.parquet has format 1"):
            cuvee("verify", "mix")
    (project.store / built.folder / "manifest.json").write_text(json.dumps({"format": 2}))
    for command in (["inspect", "mix"], ["gc", "--delete"]):
        with pytest.raises(NewerFormatError, match=r"manifest\.json has format 2"):
            cuvee(*command)


def test_preview_shows_what_a_build_would_publish(project, built, cuvee):
    project.write("chat.jsonl", b"{oops\n" + (project.folder / "chat.jsonl").read_bytes())
    shutil.rmtree(project.store / "parts")
    web, chat = cuvee("preview", "mix.yaml", "--rows", 2, "--json")["sources"]
    assert not (project.store / "parts").exists()
    assert [shown["text"] for shown in web["documents"]] == [
        f"<|bos|>{row['text']}<|eod|>" for row in text_rows(2)
    ]
    assert chat["documents"][0]["text"] in built.texts(1, special=True) + built.texts(
        1, "valid", True
    )
    shown = cuvee("preview", "mix.yaml", "--source", "chat")
    assert "-- chat.jsonl, line 1; dropped: invalid_json" in shown
    assert "a.jsonl" not in shown


def test_lock_and_plan_commands(project, built, cuvee):
    assert "pinned web" in cuvee("lock", "mix.yaml")
    assert "up to date" in cuvee("lock", "mix.yaml", "--check")
    assert "Every part is cached" in cuvee("plan", "mix.yaml")
    project.write("web/c.jsonl", text_rows(5))
    assert "web: c.jsonl added" in cuvee("plan", "mix.yaml", "--refresh")
    assert cuvee("lock", "--upgrade", "chat", "web", "mix.yaml").startswith("moved web")
