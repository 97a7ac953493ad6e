"""fastokens for speed, guarded by the reference for exactness."""

import os
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuvee.core.units import KIB
from cuvee.tokens import probes
from cuvee.tokens.reference import load_reference
from cuvee.tokens.snapshot import Snapshot

AUDITED_SHARE = 0.001
_LONGEST_AUDIT = 64 * KIB

# Every document's ids back to back, and each one's length.
Encoded = tuple[NDArray[np.uint32], NDArray[np.int64]]


class MismatchError(Exception):
    """The audit caught fastokens giving other ids than the reference."""


class Engine:
    """Both encoders of one tokenizer. Loading takes seconds, so a process keeps it."""

    def __init__(self, snapshot: Snapshot) -> None:
        # Cuvee scales by processes; threads within each would only compete.
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        os.environ.setdefault("RAYON_NUM_THREADS", "1")
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self.snapshot = snapshot
        self.reference = load_reference(snapshot)
        self.frame_length = len(self.reference.encode("", True))
        self._fast: Any = None
        self.why_slow = self._load_fast()

    def fast(self, texts: list[str], framed: bool) -> Encoded | None:
        """None if fastokens refuses any of the texts."""
        try:
            ids, ends = self._fast.encode_batch_flat(
                texts, framed, self.snapshot.split_special_tokens
            )
        except BaseException as error:
            # A Rust panic is no `Exception`.
            if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
                raise
            return None
        bounds = np.frombuffer(ends, np.int64)
        return np.frombuffer(ids, np.uint32), bounds[1:] - bounds[:-1]

    def slow(self, texts: list[str], framed: bool) -> Encoded:
        documents = [self.reference.encode(text, framed) for text in texts]
        lengths = np.fromiter(map(len, documents), np.int64, len(documents))
        return np.fromiter(chain.from_iterable(documents), np.uint32, int(lengths.sum())), lengths

    def agrees(self, text: str, framed: bool) -> bool:
        fast = self.fast([text], framed)
        return fast is None or fast[0].tolist() == self.reference.encode(text, framed)

    def _load_fast(self) -> str | None:
        import fastokens

        if not self.snapshot.definition:
            return "the tokenizer runs only in its own Python class"
        try:
            self._fast = fastokens.Tokenizer.from_json_str(self.snapshot.definition)
        except Exception as error:
            return f"fastokens cannot load it: {error}"
        texts = probes.texts_with(list(self.snapshot.special_ids.values()))
        if not all(self.agrees(text, framed) for text in texts for framed in (True, False)):
            return "fastokens gave other ids than transformers on a probe"
        return None


@dataclass
class GuardedEncoder:
    """Encodes one part, auditing a fixed share of it."""

    engine: Engine
    why_slow: str | None
    fallback_documents: int = 0
    _audit_credit: float = 0

    def encode(self, texts: list[str], framed: bool) -> Encoded:
        if self.why_slow or not texts:
            return self.engine.slow(texts, framed)
        ids, lengths = self._fast_where_possible(texts, framed)
        self._audit(texts, framed, ids, lengths)
        return ids, lengths

    def _fast_where_possible(self, texts: list[str], framed: bool) -> Encoded:
        if encoded := self.engine.fast(texts, framed):
            return encoded
        # It refuses a whole batch for one byte that the vocabulary lacks.
        pieces = []
        for text in texts:
            encoded = self.engine.fast([text], framed)
            self.fallback_documents += encoded is None
            pieces.append(encoded or self.engine.slow([text], framed))
        return np.concatenate([p[0] for p in pieces]), np.concatenate([p[1] for p in pieces])

    def _audit(
        self, texts: list[str], framed: bool, ids: NDArray[np.uint32], lengths: NDArray[np.int64]
    ) -> None:
        self._audit_credit += sum(map(len, texts)) * AUDITED_SHARE
        ends, index = np.cumsum(lengths), len(ids)
        while self._audit_credit > 0:
            # A large prime stride reaches all over the batch, the same way on every run.
            index = (index + 1_000_003) % len(texts)
            text = texts[index]
            if len(text) > _LONGEST_AUDIT:
                same = self.engine.agrees(text[:_LONGEST_AUDIT], framed)
            else:
                written = ids[ends[index] - lengths[index] : ends[index]]
                same = written.tolist() == self.engine.reference.encode(text, framed)
            if not same:
                raise MismatchError
            self._audit_credit -= min(len(text), _LONGEST_AUDIT) + 1
