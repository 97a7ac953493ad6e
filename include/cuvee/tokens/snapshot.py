"""A tokenizer as transformers built it, frozen so that workers need neither it nor the Hub."""

import hashlib

import msgspec
from msgspec import Struct

from cuvee.core.errors import StoreError
from cuvee.store import Store, keys


class Snapshot(Struct, frozen=True):
    """All that is needed to encode text and render conversations as one tokenizer does."""

    definition: str
    """The backend as JSON. Not `tokenizer.json`, which transformers sometimes rewrites."""
    files: dict[str, bytes]
    """Instead of a definition, for a tokenizer that only transformers' own class can run."""
    vocab_size: int
    """One more than the highest id, added tokens included."""
    eod_id: int | None
    special_ids: dict[int, str]
    unknown_id: int | None
    split_special_tokens: bool
    named_tokens: dict[str, str]
    """`bos_token` and the like, as templates see them."""
    templates: dict[str, str]
    template_date: str
    chat_problem: str | None
    """Why conversations cannot be rendered exactly, if they cannot."""


def save_snapshot(store: Store, data: bytes) -> str:
    """Store an encoded snapshot under its SHA-256, and return that. A damaged copy is replaced."""
    sha256 = hashlib.sha256(data).hexdigest()
    if not has_snapshot(store, sha256):
        store.put(keys.tokenizer(sha256), data)
    return sha256


def has_snapshot(store: Store, sha256: str) -> bool:
    """Whether the store has this snapshot, undamaged."""
    key = keys.tokenizer(sha256)
    return bool(store.stat(key)) and hashlib.sha256(store.read(key)).hexdigest() == sha256


def load_snapshot(store: Store, sha256: str) -> Snapshot:
    """Read a snapshot, after checking it against its hash."""
    data = store.read(keys.tokenizer(sha256))
    if hashlib.sha256(data).hexdigest() != sha256:
        message = f"{store.uri(keys.tokenizer(sha256))} is damaged"
        raise StoreError(message, "build the blend again, which restores it")
    return msgspec.json.decode(data, type=Snapshot)
