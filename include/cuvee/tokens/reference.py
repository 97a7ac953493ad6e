"""The slow encoder that defines what is right: transformers' own backend."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from cuvee.tokens.snapshot import Snapshot


@dataclass(frozen=True)
class Reference:
    """Encodes and decodes one text at a time. Faster engines are checked against it."""

    encode: Callable[[str, bool], list[int]]
    """Takes a text, and whether to frame it with the tokenizer's special tokens."""
    decode: Callable[[list[int]], str]
    backend: Any = None
    """The `tokenizers` object, unless only transformers' own class can run the tokenizer."""

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after a text."""
        framed = self.encode("a", True)
        bare = self.encode("a", False)
        for start in range(len(framed)):
            end = start + len(bare)
            if framed[start:end] == bare:
                return framed[:start], framed[end:]
        return [], framed[len(bare) :]


def load_reference(snapshot: Snapshot) -> Reference:
    """Build the reference from a snapshot, without transformers if it has a definition."""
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

    def encode(text: str, framed: bool) -> list[int]:
        # One text a call: it needs about 450 bytes of memory for each character.
        (encoding,) = backend.encode_batch_fast([text], add_special_tokens=framed)
        ids: list[int] = encoding.ids
        return ids

    decode = partial(backend.decode, skip_special_tokens=False)
    return Reference(encode=encode, decode=decode, backend=backend)


def _whole_class(snapshot: Snapshot) -> Reference:
    """Load the tokenizer with transformers, from the files that the snapshot holds."""
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        for name, data in snapshot.files.items():
            Path(folder, Path(name).name).write_bytes(data)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)

    def encode(text: str, framed: bool) -> list[int]:
        ids: list[int] = tokenizer(text, add_special_tokens=framed, verbose=False).input_ids
        return ids

    return Reference(encode=encode, decode=tokenizer.decode)
