"""A property test of the guarded encoder, for any built release's tokenizer."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cuvee.tokens.engine import Engine, GuardedEncoder
from cuvee.tokens.snapshot import load_snapshot

PIECES = [
    *" \t\n\r\x0b\x0c\x00\x04\x1d\x85\xa0\u2028\u3000\u200d\ufeff\u0301\u0323\u1161",
    *["'s", "'LL", "'ſ", "\r\n", "   ", "1234567", "٣", "Å", "ǅ", "한", "👩\u200d🚀", "<|", "|>"],
]


def assert_exact_on_awkward_strings(built, tokenizer, examples=200):
    engine = Engine(load_snapshot(built.store, built.manifest["tokenizer"]["sha256"]))
    added = [token.content for token in tokenizer.added_tokens_decoder.values()][:40]
    piece = st.sampled_from(PIECES) | st.sampled_from(added) | st.text(max_size=6)
    repeated = st.builds(lambda text, times: text * times, piece, st.sampled_from([1, 1, 1, 2, 70]))

    @settings(max_examples=examples)
    @given(st.lists(st.lists(repeated, max_size=12).map("".join), min_size=1), st.booleans())
    def check(texts, framed):
        ids, lengths = GuardedEncoder(engine, engine.why_slow).encode(texts, framed)
        found = [document.tolist() for document in np.split(ids, np.cumsum(lengths)[:-1])]
        assert found == tokenizer(texts, add_special_tokens=framed).input_ids

    check()
