"""Deduplication against what earlier releases hold."""

import shutil

import pytest

import cuvee
from cuvee.core.errors import StoreError
from tests.support.data import sentences

TEXTS = sentences(80)


def write(project, name, texts):
    project.write(f"{name}.jsonl", [{"text": text} for text in texts])


def build(project, name, *sources, store=None, **settings):
    project.blend(*sources, name=name, **settings)
    built = project.build(store)
    return built, f"{name}@{built.result.release}"


def matches(built, source=0):
    """For each row, the place of what it matched, or None if it is kept."""
    return [
        (row["match_source"], row["match_file"], row["match_offset"]) if row["dropped"] else None
        for row in built.ledger(source)
    ]


def match_sources(built, source=0):
    return [place and place[0] for place in matches(built, source)]


@pytest.mark.parametrize("method", ["exact", "near"])
def test_just_what_the_release_holds_is_dropped(project, method):
    """Its held-out documents count. Those that it dropped, or left past its cut, do not."""
    project.write("web.jsonl", [{"text": t, "good": n % 4 > 0} for n, t in enumerate(TEXTS[:60])])
    old, reference = build(
        project,
        "old",
        {"path": "web.jsonl", "max_samples": 40},
        dedup=method,
        curation=[{"where": {"good": True}}],
        holdout={"valid": 0.3},
    )
    rows = old.ledger()
    assert {row["split"] for row in rows} == {"train", "valid", None}
    assert len(rows) < 60
    held = {row["hash"]: row["offset"] for row in rows if not row["dropped"]}
    shutil.rmtree(project.store / "parts")
    (project.folder / "web.jsonl").unlink()

    write(project, "crawl", TEXTS[::-1])
    new, _ = build(project, "new", "crawl.jsonl", dedup={"method": method, "against": [reference]})
    assert matches(new) == [
        (f"{reference}/web", "web.jsonl", held[row["hash"]]) if row["hash"] in held else None
        for row in new.ledger()
    ]
    assert new.rows["dropped"] == {f"dedup.{method}": len(held)}


@pytest.mark.full
def test_near_finds_an_edited_copy_that_exact_does_not(project):
    page = " ".join(TEXTS[:40])
    write(project, "web", [page])
    _, reference = build(project, "old", "web.jsonl", dedup="near")
    write(project, "crawl", [f"{page} Updated.", page, TEXTS[50]])
    label = f"{reference}/web"
    for method, expected in (("near", [label, label, None]), ("exact", [None, label, None])):
        dedup = {"method": method, "against": [reference]}
        assert match_sources(build(project, "new", "crawl.jsonl", dedup=dedup)[0]) == expected


@pytest.mark.full
def test_exact_compares_rows_as_read_whatever_was_done_to_them(project):
    texts = [f"{text}\nWrite to someone@example.com." for text in TEXTS[:4]]
    write(project, "web", texts[:2])
    source = {"path": "web.jsonl", "strip_newlines": True, "max_sequence_length": 5}
    untokenized = {"tokenizer": None, "outputs": {"energon": {}}}
    _, first = build(project, "first", source, curation=["redact"])
    write(project, "more", texts[1:3])
    _, second = build(project, "second", "more.jsonl", **untokenized)
    write(project, "crawl", texts)
    dedup = {"method": "exact", "against": [second, first]}
    new, _ = build(project, "new", "crawl.jsonl", dedup=dedup)
    assert match_sources(new) == [f"{first}/web", f"{second}/more", f"{second}/more", None]


@pytest.mark.parametrize("method", ["exact", pytest.param("near", marks=pytest.mark.full)])
def test_every_source_is_matched_against_the_release_whatever_the_scope(project, method):
    write(project, "web", TEXTS[:1])
    _, reference = build(project, "old", "web.jsonl", dedup=method)
    write(project, "a", [TEXTS[0], TEXTS[1]])
    write(project, "b", [TEXTS[0], TEXTS[1], TEXTS[2], TEXTS[2]])
    plain, _ = build(project, "new", "a.jsonl", "b.jsonl", dedup=method)
    label, releases = f"{reference}/web", {plain.result.release}
    for scope, shared in (("blend", "a"), ("source", None)):
        dedup = {"method": method, "scope": scope, "against": [reference]}
        new, _ = build(project, "new", "a.jsonl", "b.jsonl", dedup=dedup)
        assert match_sources(new, 0) == [label, None]
        assert match_sources(new, 1) == [label, shared, None, "b"]
        assert new.result.parts.built == 0
        releases.add(new.result.release)
    assert len(releases) == 3


@pytest.mark.full
def test_a_budget_is_met_from_new_documents_and_a_lock_reproduces_it(project):
    write(project, "web", TEXTS[::2])
    write(project, "crawl", TEXTS)
    old, reference = build(project, "old", "web.jsonl", dedup="near")
    settings = {"dedup": {"method": "near", "against": [reference]}, "target_tokens": 600}
    new, _ = build(project, "new", "crawl.jsonl", **settings)
    assert new.sources[0]["tokens"] >= 600
    assert set(new.texts()) < set(TEXTS[1::2])

    def reproduce(built):
        project.write("config.lock", built.file("blend.lock"))
        config = project.write("config.yaml", built.file("config.yaml"))
        return cuvee.build(config, store=project.folder / "empty", locked=True, workers=1)

    with pytest.raises(StoreError, match=f"has no release {reference}"):
        reproduce(new)
    reproduce(old)
    reproduce(new)
    manifest = project.folder / "empty" / new.folder / "manifest.json"
    assert manifest.read_text() == new.file("manifest.json")
