"""A run's tokenizer, which is loaded only if some row needs it, and is audited as it works."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from msgspec import Struct

from cuvee.core.hashing import digest
from cuvee.parts import trust
from cuvee.spec.recipe import FACT_VERSIONS
from cuvee.store import Store, keys
from cuvee.store.runs import Run, TokenizerDigests
from cuvee.store.sealed import cache_value, cached_value
from cuvee.tokens.engine import Encoded, GuardedEncoder, MismatchError
from cuvee.tokens.fast_rendering import RenderMismatchError
from cuvee.tokens.snapshot import Snapshot, load_snapshot
from cuvee.tokens.template import ChatTemplates
from cuvee.tokens.tokenizer import Tokenizer

log = logging.getLogger(__name__)
T = TypeVar("T")

# The last one used, by its hash: loading takes seconds and hundreds of MiB, whatever the store.
_loaded: dict[str, Tokenizer] = {}


def digests_of(snapshot: Snapshot) -> TokenizerDigests:
    """Name a tokenizer's encoding and its template apart, so that either can change alone.

    Stores remember the result: any change to it needs a new key in `summary_of`.
    """
    engine = digest(snapshot.definition)
    # In both, so that a correction also reaches the steps that counted tokens or rendered.
    version = FACT_VERSIONS["tokens"]
    encoding = digest(
        version,
        engine,
        snapshot.files,
        snapshot.vocab_size,
        snapshot.eod_id,
        sorted(snapshot.special_ids.items()),
        snapshot.unknown_id,
        snapshot.split_special_tokens,
    )
    template = digest(
        version,
        snapshot.templates,
        snapshot.named_tokens,
        snapshot.template_date,
        snapshot.chat_problem,
    )
    return TokenizerDigests(engine, encoding, template)


class TokenizerSummary(Struct, frozen=True):
    """All that a run needs to know of a tokenizer until it has something to encode."""

    vocab_size: int
    eod_id: int | None
    digests: TokenizerDigests


def summary_of(store: Store, sha256: str) -> TokenizerSummary:
    """Sum up a stored snapshot. The store remembers that, since a snapshot has many megabytes."""
    key = keys.lookup(digest("tokenizer summary", sha256, FACT_VERSIONS["tokens"]))
    summary = cached_value(store, key, TokenizerSummary)
    if summary is None:
        snapshot = load_snapshot(store, sha256)
        summary = TokenizerSummary(snapshot.vocab_size, snapshot.eod_id, digests_of(snapshot))
        cache_value(store, key, summary)
    return summary


def tokenizer_of(run: Run) -> Tokenizer | None:
    """The run's tokenizer, or None if its blend has none."""
    if run.resolved.tokenizer is None:
        return None
    sha256 = run.resolved.tokenizer.sha256
    tokenizer = _loaded.get(sha256)
    if tokenizer is None:
        loaded = Tokenizer(load_snapshot(run.store, sha256))
        for other in _loaded.keys() - {sha256}:
            _loaded.pop(other, None)
        # Threads that load at once must end up with one, because its engine is large.
        tokenizer = _loaded.setdefault(sha256, loaded)
    return tokenizer


class PartEncoder:
    """Encodes the texts of one part. The engine loads at the first of them."""

    def __init__(self, run: Run, tokenizer: Tokenizer) -> None:
        self._run, self.tokenizer = run, tokenizer
        self.fallback_documents = 0
        """How many texts fastokens has refused, so that transformers encoded them."""
        self.renders_slowly = False
        """Whether its rows go to jinja2 because an audit has caught minijinja."""
        self._chat: ChatTemplates | None = None

    def chat(self) -> ChatTemplates:
        """The templates with replays and minijinja under audit, or without if one was caught."""
        if self._chat is None:
            chat = self.tokenizer.chat
            self.renders_slowly = trust.minijinja_version() in trust.distrusted_versions(self._run)
            self._chat = chat if self.renders_slowly else chat.with_quick_renderers()
        return self._chat

    @property
    def has_rendered_quickly(self) -> bool:
        """Whether a replay or minijinja has rendered any of the part's rows so far."""
        return self._chat is not None and self._chat.has_rendered_quickly

    @cached_property
    def guarded(self) -> GuardedEncoder:
        """fastokens under audit, or transformers if an audit has caught that before."""
        engine = self.tokenizer.engine
        if trust.fastokens_version() in trust.distrusted_versions(self._run):
            return GuardedEncoder(engine, why_slow=trust.CAUGHT)
        return GuardedEncoder(engine, why_slow=engine.why_slow)

    def encode(self, texts: list[str], framed: bool) -> Encoded:
        """See `Encoder`."""
        encoded = self.guarded.encode(texts, framed)
        self.fallback_documents = self.guarded.fallback_documents
        return encoded


def audited(run: Run, work: Callable[[PartEncoder | None], T]) -> T:
    """Do some encoding. If an audit catches fastokens or minijinja, do it again without that."""
    tokenizer = tokenizer_of(run)
    if tokenizer is None:
        return work(None)
    # Each can be caught once.
    for _ in range(2):
        try:
            return work(PartEncoder(run, tokenizer))
        except MismatchError:
            log.warning("%s; all that it tokenized will be done again, slowly", trust.CAUGHT)
            trust.distrust_fastokens(run)
        except RenderMismatchError:
            log.warning("%s; all that it rendered will be done again", trust.CAUGHT_RENDERING)
            trust.distrust_minijinja(run)
    return work(PartEncoder(run, tokenizer))
