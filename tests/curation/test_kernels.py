"""Each kernel against its plain form, on seeded awkward texts and on real ones."""

import json
import random
import sys
import unicodedata
from itertools import product

import msgspec
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from cuvee.curation.dedup.minhash import band_hashes
from cuvee.curation.filters import decontaminate, redact
from cuvee.curation.filters.gopher import GopherQualityStep, GopherRepetitionStep
from cuvee.curation.filters.web import C4Step, FineWebStep
from cuvee.curation.kernels import calling, characters, distinct, library, minhash, pieces, shingles
from cuvee.curation.kernels.batch import Packed, TextBatch, packed_batch
from cuvee.curation.kernels.minhash import signatures
from cuvee.curation.sample import Sample
from cuvee.curation.text.scripts import UNSPACED
from cuvee.curation.text.words import MARKS, SENTENCE_MARKS, split_words
from cuvee.spec.recipe import MinHash, PinnedStep

SPACES = [*"   \n\n\t\r\v\f\x1c\x1e\x1f\x85\xa0\u1680\u2003\u2028\u2029\u3000", "\r\n", "\n\n\n"]
LETTERS = [*"aAbZsdmtnéÉßİıKſǅΣςжЖ中文あカｶกក་က한𝐀𠀀\x00\u200b\ufeff\ufffd😀\U0010ffff\U0001e4d0"]
COMPOSING = [*"\u0301\u0316\u0345\u0e33\u0e48\u09c7\u09be\u1100\u1161\u11a8\uff9eﬁ™½²ﷺ㌀\u0338＝"]
NUMBERS = [*"0179٣५Ⅷ", "12", "1,000", "3.5"]
PUNCTUATION = [*MARKS, *SENTENCE_MARKS, *"§%=$£€¥+-–—~/^@•", "..", "...", "--", "---", " - "]
OF_WORDS = [*"..''’-,+@_/aAbB1 ", "re", "ve", "ll", "n't", "n’t", "'s", "'d", "'m", "Mr", "Mrs"]
OF_WORDS += ["Ms", "Dr", "St", "Inc", "Ltd", "Co", "vs", "U.S.", "a.b.c.d.e.", "x" * 31, "é" * 32]
OF_WORDS += ["http://", "https://", "www.", "a@b"]
OF_PAGES = [*'.!?"){[]。 \n', ". ", " Mr", " Dr", "St", " a", "[12]", "[٣]", "[]", "[edit]", "the"]
OF_PAGES += [
    "[citation needed]",
    "one two three",
    " It ends.\n",
    " It ends. So?\n",
    "...\n",
    "\n- ",
]
PHRASES = ["Lorem IPSUM", "JavaScript", "javascrİpt", "terms of use", "Privacy Policy", " policy"]
PHRASES += [
    "coo\u212aie",
    "cookie",
    "use",
    "uses",
    " of",
    " cookies",
    " coo[1]kies",
    "lorem  ipsum",
]
ALPHABETS = [
    SPACES + LETTERS + COMPOSING + NUMBERS + PUNCTUATION + OF_WORDS,
    OF_WORDS,
    OF_WORDS + NUMBERS + PUNCTUATION,
    OF_PAGES,
    OF_PAGES * 3 + PHRASES + SPACES,
    LETTERS + COMPOSING + [*" -=<e"] * 3,
    [*" - = a\n"],
    ["a ", "bb ", "é ", "\n", "\n\n", ", "],
]
STEPS = [
    (GopherRepetitionStep, "gopher_repetition", {}),
    (
        GopherRepetitionStep,
        "gopher_repetition",
        {"max_top_ngram": {1: 1, 7: 1, 100: 1}, "max_repeated_ngrams": {1: 1, 2: 1, 3: 1}},
    ),
    (GopherRepetitionStep, "gopher_repetition", {"max_top_ngram": {}, "max_repeated_ngrams": {}}),
    (
        GopherRepetitionStep,
        "gopher_repetition",
        {"max_top_ngram": {2: 0.9, 6: 0.3}, "max_repeated_ngrams": {1: 0.4, 3: 0, 8: 0.1}},
    ),
    (GopherQualityStep, "gopher_quality", {}),
    (GopherQualityStep, "gopher_quality", {"stop_words": ["a", "é", "a", ".", "n't", "a b"]}),
    (C4Step, "c4", {}),
    (C4Step, "c4", {"min_sentences": 2, "min_line_words": 1, "max_word_length": 9}),
    (C4Step, "c4", {"min_sentences": 4, "min_line_words": 0, "terminal_punctuation": False}),
    (C4Step, "c4", {"min_sentences": 0, "curly_brackets": False, "max_word_length": 2**61}),
    (C4Step, "c4", {"min_sentences": 10**30}),
    (FineWebStep, "fineweb", {}),
    (FineWebStep, "fineweb", {"short_line_length": 3, "max_newlines_per_word": 0.1}),
]
SHAPES = [MinHash(14, 8, 5), MinHash(3, 1, 1), MinHash(2, 5, 13)]


@pytest.fixture(scope="module", autouse=True)
def _loaded():
    library.load()


def awkward(count, seed=0):
    """Texts of a few fragments each, so that those meet in every order and repeat."""
    rng, texts = random.Random(seed), []
    for _ in range(count):
        alphabet = rng.choice(ALPHABETS)
        fragments = rng.sample(alphabet, rng.randint(1, len(alphabet)))
        texts.append("".join(rng.choices(fragments, k=rng.choice([1, 3, 8, 30, 80]))))
    return texts


def sample_of(content):
    return Sample(content, {}.get, None, None, "inline")


def step_of(step_class, name, settings):
    return step_class(PinnedStep(name, json.dumps(settings)), None)


def assert_same(texts, found, plain_form):
    for text, one in zip(texts, found, strict=True):
        assert one == plain_form(text), ascii(text)


def check_words(texts):
    words, documents = packed_batch(texts).words
    table = words.vocabulary
    spans = zip(table.starts[: len(words.lengths)], table.ends, strict=False)
    vocabulary = [table.data[start:end].tobytes().decode() for start, end in spans]
    assert len(set(vocabulary)) == len(vocabulary)
    found = [
        [vocabulary[number] for number in words.numbers[start:end]]
        for start, end in zip(documents.starts, documents.ends, strict=True)
    ]
    assert_same(texts, found, split_words)


def check_step(texts, step):
    """On every other text of a batch, as when an earlier step has dropped some."""
    batch = TextBatch(Packed(texts), np.arange(1, len(texts), 2))
    found = list(step.measure_batch(batch))
    if isinstance(step, GopherRepetitionStep):
        # It stops measuring a text that has failed, so its shares are compared without limits.
        verdicts = [step.judge(None, "", shares) for shares in found]
        assert_same(batch.texts, verdicts, lambda text: step.check(sample_of(text)))
        found = step.shares(batch, [1e6] * len(found[0]))
    assert_same(
        batch.texts, map(list, found), lambda text: list(step.measure(sample_of(text), text))
    )


def test_a_text_that_one_step_passed_over_is_split_for_the_next():
    batch = packed_batch(["a b", "c, d", "e"])
    first, _ = batch.only(np.array([2, 0])).words
    assert batch.only(np.array([0])).words[0] is first
    _, documents = batch.words
    assert (documents.ends - documents.starts).tolist() == [2, 3, 1]


def check_signatures(texts, shape):
    found = signatures(packed_batch(texts), shape).tolist()
    assert_same(texts, found, lambda text: band_hashes(text, shape).tolist())


def check_suspects(monkeypatch, texts, items, size):
    """Returns how many texts match, and how many others were suspected."""
    monkeypatch.setattr(decontaminate, "_items", lambda *_: enumerate(items))
    settings = msgspec.defstruct("Settings", ["field", "words"])((), size)
    searcher = decontaminate.Searcher(decontaminate.build_index(None, [], settings))
    matches = np.array([searcher.matching_item(text) is not None for text in texts])
    suspects = searcher.suspects(packed_batch(texts))
    assert not (matches & ~suspects).any()
    return matches.sum(), (suspects & ~matches).sum()


def test_words():
    check_words(["", *awkward(4000)])


def test_every_short_run_of_marks_is_split_alike():
    check_words(list(map("".join, product("aB1.-'+,", repeat=4))))
    check_words(
        [f"{'é' * size}@a-b.c" for size in (63, 64, 65)] + ["a." * 9, "a." * 10, "a.B." * 6]
    )


@pytest.mark.parametrize("case", STEPS, ids=lambda case: case[1])
def test_steps(case):
    check_step(awkward(1500, seed=STEPS.index(case)), step_of(*case))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_signatures(shape):
    long = [" ".join(f"w{number}" for number in range(9000)), "a" + "\u0301\u0316" * 300]
    check_signatures(["", *awkward(700, seed=shape.words), *long], shape)


def test_words_of_every_size_have_their_xxh3():
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcdefgh0123", k=size)) for size in range(1, 300)]
    folded = shingles.folded(packed_batch(texts), UNSPACED, bytes)
    words = shingles.hashed_words(folded, shingles.NO_SYMBOLS)
    assert words.hashes[: len(texts)].tolist() == [xxh3_64_intdigest(t.encode()) for t in texts]


@pytest.mark.parametrize("is_ascii", [True, False])
def test_decontamination_suspects_every_match_and_few_others(monkeypatch, is_ascii):
    rng, texts = random.Random(0), awkward(600)
    items = [text[rng.randrange(len(text)) :][:40] for text in texts[::3]] + texts[1::30]
    items = [item for item in items if item.isascii() or not is_ascii]
    matches, others = check_suspects(monkeypatch, texts, items, size=8)
    assert matches > 40
    assert others < matches / 2


def test_a_long_text_is_taken_in_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE", 12)
    texts = [*awkward(60, seed=1), "中文字a - 文 -文 - - b\n- c" * 5, "?\n" * 20, "a b" + "\n" * 40]
    found = pieces.pieces_of(packed_batch(texts), UNSPACED, bytes, shingles.NO_SYMBOLS, run=5)
    assert sum(not piece.is_last for piece in found) > 50
    for size in (1, 12):
        monkeypatch.setattr(pieces, "_PIECE", size)
        check_signatures(texts[-23:] if size == 1 else texts, SHAPES[0])
    texts = [" ".join(f"w{row}x{at}y" for at in range(20)) for row in range(13)]
    items = [" ".join(text.split()[row : row + 8]) for row, text in enumerate(texts[1:])]
    assert check_suspects(monkeypatch, texts, items, size=8) == (12, 0)


@pytest.mark.parametrize("unit", ["=", "=-", "1 ", "a-", "a,", "ก", "ﷺ", "é="])
def test_any_long_run_of_words_is_cut(monkeypatch, unit):
    monkeypatch.setattr(pieces, "_PIECE", 20)
    text = unit * 500
    found = pieces.pieces_of(packed_batch([text]), UNSPACED, bytes, minhash._SYMBOLS, run=0)
    assert max(piece.words.documents.ends[0] for piece in found) < 100
    check_signatures([text], SHAPES[0])


def test_the_short_cuts_of_redact_miss_nothing(monkeypatch):
    def redacted():
        return [redact._without_phones(redact._without_ip_addresses(text)) for text in texts]

    rng = random.Random(0)
    phones = ["+1", "+44 ", "(212) ", "555-", "555.", "0100", "020 ", "7946 ", "(0)", "-", " ", "é"]
    alphabets = [phones, ["8.", "93.", "216.", "34", "v", " "], ["2a01:", "4f8:", ":", "1", " "]]
    texts = ["".join(rng.choices(one, k=rng.randint(3, 7))) for one in alphabets * 3000]
    found = redacted()
    for replacement in ("555-0100", "192.0.2.1", "2001:db8::1"):
        assert sum(replacement in text for text in set(found) - set(texts)) > 10
    monkeypatch.setattr(redact, "_may_have_phone", bool)
    monkeypatch.setattr(redact, "_may_have_ip_address", bool)
    assert found == redacted()


def test_a_collision_changes_nothing(monkeypatch):
    """Under the key 0, every piece has the same hash."""
    monkeypatch.setattr(distinct, "_new_key", lambda: 0)
    texts = awkward(100)
    check_words(texts)
    for case in (STEPS[0], STEPS[3], STEPS[-1]):
        check_step(texts, step_of(*case))


def test_kernels_stay_within_their_arrays(monkeypatch):
    """Machine code checks no bounds, so here the kernels run as Python, on views that do."""

    class Checked:
        def __init__(self, array):
            self.items = memoryview(array.reshape(-1))

        def __getitem__(self, index):
            assert index >= 0
            item = self.items[index]
            return np.uint64(item) if self.items.format == "L" else item

        def __setitem__(self, index, value):
            assert index >= 0
            self.items[index] = int(value)

    def checked(value):
        if isinstance(value, tuple):
            return type(value)(*map(checked, value))
        return Checked(value) if isinstance(value, np.ndarray) else value

    monkeypatch.setattr(calling, "run", lambda function, values: function(*map(checked, values)))
    fullest = ["!", "!?" * 20, "\n" * 9, "a a", "ﷺ", "=" * 9, "a" * 129, "a b c.", "中文", "- -"]
    with np.errstate(over="ignore"):
        for texts in (*([text] * 2 for text in fullest), awkward(24)):
            check_words(texts)
            check_signatures(texts, SHAPES[1])
            for case in (STEPS[1], STEPS[4], STEPS[7], STEPS[-1]):
                check_step(texts, step_of(*case))
        assert check_suspects(monkeypatch, fullest, fullest, size=5)[0] > 0


@pytest.mark.full
def test_every_character():
    points = [point for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000]
    # Of ideographs and of unassigned and private characters, a sample does.
    points = [p for p in points if unicodedata.category(chr(p)) not in ("Cn", "Co") or p % 499 == 0]
    points = [p for p in points if "CJK UNIFIED" not in unicodedata.name(chr(p), "") or p % 97 == 0]
    uses = [f"{one}a-{one},{one}1{one}. B{one}" for one in map(chr, points)]
    texts = [" ".join(uses[start : start + 20]) for start in range(0, len(uses), 20)]
    check_words(texts)
    check_signatures(texts, SHAPES[1])


def test_every_character_that_nfkc_can_merge_is_known():
    """All but the first of a character's parts can be merged with the one before."""
    whole = (chr(point) for point in range(sys.maxunicode + 1))
    parts = {unicodedata.normalize("NFD", one) for one in whole if unicodedata.decomposition(one)}
    parts.add(unicodedata.normalize("NFD", "".join(map(chr, range(0xAC00, 0xAC00 + 588))))[1::3])
    later = np.array(sorted({ord(one) for part in parts for one in part[1:]} - {0x1100}))
    assert (characters.kinds_with(later)[later] & characters.JOINS_PREVIOUS).all()


@pytest.mark.full
def test_real_text(real_data, fixtures, monkeypatch):
    lines = (real_data / "text/c4_demo.jsonl").read_bytes().splitlines()
    with (fixtures / "corpus/text.jsonl").open("rb") as corpus:
        lines += [line for number, line in enumerate(corpus) if number % 100 == 0]
    texts = [json.loads(line)["text"] for line in lines]
    check_words(texts)
    for case in (STEPS[0], STEPS[3], STEPS[5], STEPS[-2]):
        check_step([text for text in texts for _ in range(2)], step_of(*case))
    check_signatures(texts, SHAPES[0])
    items = [text[100:300] for text in texts[::10]]
    matches, others = check_suspects(monkeypatch, texts, items, size=13)
    assert matches > 30
    assert others < 5
