"""Decontamination on real Thai, Japanese and Chinese: the translations of Debian's GTK."""

import gettext
import random
import shutil
import subprocess

import pytest

from tests.support.curating import verdicts


@pytest.fixture(scope="module")
def catalogues(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogues")
    subprocess.run(["apt-get", "download", "-qq", "libgtk-3-common"], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder], check=True)
    return folder / "usr/share/locale"


def translations(catalogues, language):
    found = {}
    for domain in ("gtk30", "gtk30-properties"):
        found |= gettext.translation(domain, catalogues, [language])._catalog
    return {key: text for key, text in found.items() if isinstance(key, str) and key != text}


def dropped_share(project, exam, rows):
    project.write("exam.jsonl", [{"question": text} for text in exam])
    # Or each build would be held to the last one's size.
    shutil.rmtree(project.store, ignore_errors=True)
    step = {"decontaminate": {"path": "exam.jsonl", "field": "question"}}
    found = verdicts(project, [*rows, "A row that passes."], step)
    return sum(map(bool, found)) / len(rows)


@pytest.mark.parametrize("language", ["th", "ja", "zh_CN"])
def test_a_translation_is_judged_as_its_english_is(project, catalogues, language):
    translated = translations(catalogues, language)
    english = sorted(key for key in translated if len(key.split()) >= 6)
    random.Random(0).shuffle(english)
    exam, others = english[::4], [key for at, key in enumerate(english) if at % 4]
    # A shorter one's translation may have under five words, and then counts only as a whole text.
    long, shares = [key for key in exam if len(key.split()) >= 10], []
    for text_of in (str, translated.get):
        items = list(map(text_of, exam))
        pages = ["\n".join(map(text_of, others[at : at + 5])) for at in range(0, len(others), 5)]
        shares.append(dropped_share(project, items, pages))
        planted = [f"{pages[0][:20]}\n{text_of(key)}\n{pages[1][:20]}" for key in long]
        assert dropped_share(project, items, planted) >= 0.95
    print(f"{language}: of {len(pages)} other pages, {shares[1]:.1%}; in English, {shares[0]:.1%}")
    assert shares[1] <= shares[0] + 0.05
