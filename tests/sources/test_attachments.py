"""A row's name for a media file is matched in any Unicode form, at a cost that follows its size."""

import time
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuvee.sources.locations.disk import hashed
from cuvee.sources.media.attachments import _composed, find_attachment, with_attachments
from cuvee.spec.reasons import RowError
from cuvee.store import open_store

# Letters, accents of several classes, Hangul, and characters that decompose into accents.
AWKWARD = "ae\u00e9\u1e69\u0301\u0323\u0307\u0344\u0f73\u0f71\u1100\u1161\uac01\u212b/"


@pytest.fixture
def find(tmp_path):
    (tmp_path / "cafe\u0301.png").write_bytes(b"picture")
    (tmp_path / "metadata.jsonl").write_text("{}")
    store = open_store(str(tmp_path / "store"))
    (table,) = with_attachments(store, [hashed(str(tmp_path / "metadata.jsonl"), "metadata.jsonl")])
    return lambda name: find_attachment(store, table, name)


@pytest.mark.parametrize("name", ["caf\u00e9.png", "cafe\u0301.png"])
def test_either_form_finds_the_file(find, name):
    assert find(name).size == len(b"picture")


@given(st.text(AWKWARD, min_size=250, max_size=400))
def test_a_long_name_is_composed_as_a_short_one_is(name):
    assert _composed(name) == unicodedata.normalize("NFC", name)


@pytest.mark.parametrize("accents", ["\u0301\u0323", "\u0f73\u0f73"])
def test_stacked_accents_cost_no_more_than_their_number(find, accents):
    started = time.process_time()
    with pytest.raises(RowError) as caught:
        find(f"a{accents * 100_000}.png")
    assert caught.value.reason == "missing_file"
    # Sorted by insertion, they take a minute.
    assert time.process_time() - started < 3
