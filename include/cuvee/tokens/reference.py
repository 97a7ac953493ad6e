"""The slow encoder that defines what is right: transformers' own backend."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cuvee.tokens.snapshot import Snapshot


@dataclass(frozen=True)
class Reference:
    encode: Callable[[str, bool], list[int]]
    """Takes a text, and whether to frame it with the tokenizer's special tokens."""
    decode: Callable[[list[int]], str]
    backend: Any = None
    """The `tokenizers` object, unless only transformers' own class can run the tokenizer."""

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after a text."""
        framed, bare = self.encode("a", True), self.encode("a", False)
        start = next((i for i in range(len(framed)) if framed[i : i + len(bare)] == bare), 0)
        return framed[:start], framed[start + len(bare) :]


def load_reference(snapshot: Snapshot) -> Reference:
    if not snapshot.definition:
        return _whole_class(snapshot)
    from tokenizers import Tokenizer, models

    backend = Tokenizer.from_str(snapshot.definition)
    if isinstance(backend.model, models.Unigram):
        # The library's JSON parser rounds the last digit of scores, which breaks ties otherwise.
        model = json.loads(snapshot.definition)["model"]
        scores = [tuple(entry) for entry in model["vocab"]]
        backend.model = models.Unigram(scores, model["unk_id"], model["byte_fallback"])
    backend.encode_special_tokens = snapshot.split_special_tokens
    # One text a call: it needs about 450 bytes of memory for each character.
    return Reference(
        lambda text, framed: backend.encode_batch_fast([text], add_special_tokens=framed)[0].ids,
        lambda ids: backend.decode(ids, skip_special_tokens=False),
        backend,
    )


def _whole_class(snapshot: Snapshot) -> Reference:
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        for name, data in snapshot.files.items():
            Path(folder, Path(name).name).write_bytes(data)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return Reference(
        lambda text, framed: tokenizer(text, add_special_tokens=framed, verbose=False).input_ids,
        tokenizer.decode,
    )
