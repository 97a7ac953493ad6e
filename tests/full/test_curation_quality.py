"""The web filters beside datatrove's, and copies planted in real text."""

import json
import random
import re
import subprocess
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

from tests.support.curating import jsonl_lines

PEER = Path(__file__).parents[2] / "benchmarks/peers/datatrove_curate.py"
FILTERS = ("gopher_quality", "gopher_repetition", "c4", "fineweb")


def column(path, name, step=1):
    return [json.loads(line)[name] for line in islice(path.open(), 0, None, step)]


def real_documents(real_data):
    articles = (real_data / "text/wiki_demo.txt").read_text().split("\n")
    return [*column(real_data / "text/c4_demo.jsonl", "text"), *filter(str.strip, articles)]


@pytest.mark.long
def test_the_web_filters_agree_with_datatroves(project, real_data, fixtures, peers):
    samples = {
        "real": real_documents(real_data),
        "corpus": column(fixtures / "corpus/text.jsonl", "text", step=60),
    }
    agreement = {}
    for sample, texts in samples.items():
        data = project.write("data.jsonl", [{"text": t, "n": n} for n, t in enumerate(texts)])
        subprocess.run([peers, PEER, "verdicts", data, project.folder / "theirs"], check=True)
        for name in FILTERS:
            outputs = {"jsonl": {"columns": ["n", "text"]}}
            project.blend("data.jsonl", name=sample, curation=[name], outputs=outputs)
            built = project.build()
            kept = {line["n"]: line["text"] for line in jsonl_lines(built)}
            pairs = zip(column(project.folder / "theirs", name), built.ledger(), strict=True)
            differences = Counter(
                (row["dropped"], None if is_kept else result)
                for n, ((is_kept, result), row) in enumerate(pairs)
                if kept.get(n) != (result if is_kept else None)
            )
            agreement[sample, name] = 1 - differences.total() / len(texts)
            print(f"{sample} {name}: {agreement[sample, name]:.1%} of {len(texts)}", end=" ")
            print(f"agree, {len(kept)} are kept; ours and theirs: {dict(differences)}")
    assert min(agreement.values()) >= 0.97


def dropped_shares(built, groups):
    verdicts = iter(built.ledger())
    return [sum(bool(row["dropped"]) for row in islice(verdicts, len(g))) / len(g) for g in groups]


def test_near_dedup_finds_close_copies_and_no_others(project, real_data):
    rng, originals = random.Random(0), list(dict.fromkeys(real_documents(real_data)))
    vocabulary = " ".join(originals).split()

    def changed(text, share):
        words = text.split()
        for at in rng.sample(range(len(words)), round(share * len(words))):
            words[at] = rng.choice(vocabulary)
        return " ".join(words)

    long = [text for text in originals if len(text.split()) >= 100]
    groups = [originals, *([changed(text, share) for text in long] for share in (0.01, 0.1))]
    rows = [{"text": text} for group in groups for text in group]
    distinct, close, far = dropped_shares(project.build_file(rows, blend={"dedup": "near"}), groups)
    print(f"{len(originals)} distinct: {distinct:.2%}; {len(long)} copies: {close:.1%}, {far:.1%}")
    assert len(long) > 200
    assert (distinct < 0.005, close >= 0.95, far < 0.1) == (True, True, True)


def test_near_dedup_keeps_conversations_that_share_a_long_system_prompt(project, real_data):
    system = max(real_documents(real_data), key=len)[:6000]
    problems = map(json.loads, islice((real_data / "gsm8k/train.jsonl").open(), 500))
    rows = [problem | {"system": system} for problem in problems]
    built = project.build_file(rows, blend={"dedup": "near"}, content_field="messages")
    assert (built.rows["kept"], system in built.texts()[0]) == (500, True)


def test_decontamination_finds_planted_questions(project, real_data):
    test, train = (real_data / f"gsm8k/{split}.jsonl" for split in ("test", "train"))
    questions = column(test, "question")
    forms = [
        lambda text: f"Here is a puzzle. {text} Think it through.",
        lambda text: text.upper().replace(" ", " \n\t"),
        lambda text: re.sub(r"[^\w\s]", "", text),
        lambda text: re.sub(r"([^\w\s])", r" \1 ", text).replace("'", "’"),
    ]
    clean = ["\n".join(json.loads(line).values()) for line in train.open()]
    groups = [clean, *(list(map(form, questions)) for form in forms)]
    step = {"decontaminate": {"path": str(test), "field": "question"}}
    built = project.build_file([{"text": t} for group in groups for t in group], curation=[step])
    rest, *found = dropped_shares(built, groups)
    print(f"{rest:.2%} of {len(clean)} others; of {len(questions)} planted in each form: {found}")
    assert (rest < 0.002, min(found) >= 0.99) == (True, True)
