"""Runs of words cover like amounts of text in every script, at a cost that follows its size."""

import json
import random
import sys
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from cuvee.curation.dedup.minhash import band_hashes
from cuvee.curation.text import shingles
from cuvee.spec.recipe import MinHash
from tests.support.curating import verdicts

SHAPE = MinHash(14, 8, 5)
# Each script's letters, and about how many of them say as much as an English word.
SCRIPTS = {
    "Thai": (range(0x0E01, 0x0E2F), 6),
    "Khmer": (range(0x1780, 0x17A3), 6),
    "Myanmar": (range(0x1000, 0x1021), 6),
    "Tibetan": (range(0x0F53, 0x0F57), 7),
    "kana": (range(0x3042, 0x3094), 4),
    "Han": (range(0x4E00, 0x5E00), 2),
}
EXAM = {"decontaminate": {"path": "exam.jsonl", "field": "question"}}


def writer(script, seed=0):
    letters, per_word = SCRIPTS[script]
    rng = random.Random(seed)
    return lambda words: "".join(map(chr, rng.choices(letters, k=words * per_word)))


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_phrase_is_no_match_but_a_question_is(project, script):
    write = writer(script)
    long, short, tiny = write(30), write(8), write(3)
    project.write("exam.jsonl", [{"question": text} for text in (long, short, tiny)])
    clean = [long[: len(long) // 4], short[: len(short) // 2], tiny]
    copied = [long, long[len(long) // 2 :], short, " ".join(long)]
    rows = [write(20) + text + write(20) for text in (*clean, *copied)]
    assert verdicts(project, [*rows, tiny], EXAM) == [None] * 3 + ["decontaminate.exam"] * 5


@pytest.mark.parametrize("script", SCRIPTS)
def test_near_duplicates_are_told_from_other_uses_of_the_same_words(project, script):
    write, rng = writer(script), random.Random(1)
    words = [write(1) for _ in range(400)]
    edited = [*words[:200], write(1), *words[201:]]
    phrases = ["".join(words[at : at + 3]) for at in range(0, 400, 3)]
    shuffled = [rng.sample(phrases, len(phrases)) for _ in range(20)]
    rows = [{"text": "".join(one)} for one in (words, edited, *shuffled)]
    dropped = [row["dropped"] for row in project.build_file(rows, blend={"dedup": "near"}).ledger()]
    assert dropped == [None, "dedup.near", *[None] * 20]


@pytest.mark.parametrize("endings", [("猫", "狗"), ("แมว", "หมา"), ("ねこ", "いぬ")])
def test_texts_that_differ_in_their_last_characters_are_not_duplicates(endings):
    first, second = (band_hashes(f"What is the meaning of {end}?", SHAPE) for end in endings)
    assert not (first == second).any()


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_character_is_in_a_shingle(script):
    def shingles_of(text):
        words = shingles.words_of(shingles.normalized(text), shingles.split_at_marks)
        return set(np.concatenate(list(words.shingles(5))).tolist())

    letters, _ = SCRIPTS[script]
    one, other = chr(letters[0]), chr(letters[1])
    for spaced in range(8):
        for length in range(16):
            start = "word " * spaced + one * length
            assert shingles_of(start + one) != shingles_of(start + other)


def test_a_short_item_is_matched_by_all_its_characters(project):
    endings = ["仁", "ねこ", "แมวดำ", "ཀཁགངཅཆ"]
    items = [f"What is the meaning of {ending}?" for ending in endings]
    project.write("exam.jsonl", [{"question": item} for item in items])
    others = ["life", "义", "ねずみ", "แมวขาว", "ཀཁགངཅཇ"]
    clean = [f"She asked: what is the meaning of {other}? Nobody knew." for other in others]
    copied = [*items, *(f"She asked: {item} 没有人知道。" for item in items)]
    found = verdicts(project, [*clean, *copied], EXAM)
    assert found == [None] * len(clean) + ["decontaminate.exam"] * len(copied)


def test_a_corrected_verdict_has_another_release_id(project):
    """Commit 969ba0d dropped the second row, and called that release by this id."""
    project.write("exam.jsonl", [{"question": "ก" * 13 + "ข" * 99}])
    project.tokenizer = str(Path(__file__).parents[1] / "released/969ba0d/tokenizer")
    rows = [{"text": "clean"}, {"text": "ค" * 50 + "ก" * 13}]
    built = project.build_file(rows, curation=[EXAM])
    assert built.rows["kept"] == 2
    assert built.result.release != "f49615651df5"


def test_a_dropped_row_names_the_item_that_it_matched(project):
    opening = "Answer the following question as well as you can and show all of your working."
    questions = [f"{opening} {' '.join(f'w{n}x{at}' for at in range(40))}" for n in range(3)]
    project.write("exam.jsonl", "\n\n".join(json.dumps({"question": one}) for one in questions))
    built = project.build_file([{"text": "clean"}, {"text": questions[2]}], curation=[EXAM])
    (rejected,) = json.loads(built.file("rejected.json"))["data"]
    assert rejected["detail"].startswith("matches exam.jsonl, line 5: Answer the following")


def test_signatures_of_spaced_text_are_those_of_the_released_version():
    texts = ["", "?!", "Two words", "Café naïve: 1,000 - 3 = 997 < 10³", "Привет, мир! " * 9]
    texts += ["안녕하세요 세상 " * 9, " ".join(f"w{number}" for number in range(300_000))]
    found = [int(np.bitwise_xor.reduce(band_hashes(text, SHAPE))) for text in texts]
    assert found == [
        9454149972342014310,
        9056384182519160438,
        6482263999804394470,
        7337179053741918291,
        3223099559015619166,
        11168379412735392345,
        9305483174208026152,
    ]


@pytest.mark.parametrize("script", [None, "Thai", "Han"])
def test_pieces_do_not_change_the_runs(monkeypatch, script):
    def runs():
        words = shingles.words_of(shingles.normalized(text), shingles.split_at_marks)
        return np.concatenate(list(words.runs(5))).tolist()

    write = writer(script) if script else lambda words: "été"
    text = " ".join(f"{write(2)}, x{number}" for number in range(100))
    expected = runs()
    monkeypatch.setattr(shingles, "_PIECE", 7)
    assert runs() == expected


def test_stacked_accents_are_sorted_before_nfkc_sees_them(monkeypatch):
    def starts_with_accent(character):
        return unicodedata.combining(unicodedata.normalize("NFKD", character)[0])

    accents = list(filter(starts_with_accent, map(chr, range(sys.maxunicode + 1))))
    text = "a" + "".join(random.Random(0).sample(accents * 3, 3 * len(accents))) + "e\u0301"
    expected, normalize, given = unicodedata.normalize("NFKC", text), unicodedata.normalize, []

    def spy(form, text):
        given.append(text)
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", spy)
    shingles.normalized(text)
    classes = list(map(unicodedata.combining, given[-1][1:-2]))
    assert classes == sorted(classes)
    assert normalize("NFKC", given[-1]) == expected


@pytest.mark.parametrize("kind", ["Han", "punctuation", "punctuation and an accent", "accents"])
def test_a_long_row_needs_no_object_for_each_character(monkeypatch, kind):
    monkeypatch.setattr(shingles, "_PIECE", 2**12, raising=False)
    text = {
        "Han": writer("Han")(100_000),
        "punctuation": "。、「」" * 25_000,
        "punctuation and an accent": "。、「」" * 25_000 + "\u0301",
        "accents": "a" + "\u0301\u0316" * 50_000,
    }[kind]
    tracemalloc.start()
    try:
        band_hashes(text, SHAPE)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50 * len(text)
