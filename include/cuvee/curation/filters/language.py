"""`language`: fastText's language identification."""

import hashlib
import re
import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from cuvee.core.errors import BlendError, SourceError, TransientError, suggest
from cuvee.curation.assets import read_asset
from cuvee.curation.sample import Sample
from cuvee.curation.step import RowStep, Verdict
from cuvee.sources.locations.hub import client as hub_client
from cuvee.spec.curation import Language

OFFICIAL_URL = "https://dl.fbaipublicfiles.com/fasttext/supervised-models/lid.176.ftz"
OFFICIAL_SHA256 = "8f3472cfe8738a7b6099e8e999c3cbfae0dcd15696aac7d7738a8039db603e83"
_MAGIC = (793712314).to_bytes(4, "little")
_LABEL = "__label__"
_ON_HUB = re.compile(
    r"hf://(?P<dataset>datasets/)?(?P<repo>[^/]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)"
)


class LanguageStep(RowStep[Language]):
    """Keeps the rows in some languages. The likeliest one and its score are its facts."""

    def fact_settings(self) -> tuple[bool, int | None]:
        return self.settings.templated, self.settings.characters

    def check(self, sample: Sample) -> str:
        text = sample.templated if self.settings.templated else sample.text
        line = text[: self.settings.characters].replace("\n", " ").strip()
        labels, scores = self._model.predict(line)
        if not labels:
            return "unknown 0"
        return f"{labels[0].removeprefix(_LABEL)} {float(scores[0])}"

    def decide(self, result: str) -> Verdict:
        code, _, score = result.rpartition(" ")
        if code not in self.settings.keep:
            return f"other: {code}"
        if float(score) < self.settings.min_score:
            return f"uncertain: {code} at {float(score):.2f}"
        return None

    @cached_property
    def _model(self) -> Any:
        return _load_model(read_asset(self.store, self.pinned.asset))


def check_model(settings: Language, data: bytes) -> None:
    """Refuse bytes that are no fastText model, or a model that lacks a language to keep."""
    model = _load_model(data)
    all_labels, _ = model.predict("a", k=-1, threshold=-1)
    known = [label.removeprefix(_LABEL) for label in all_labels]
    unknown = set(settings.keep) - set(known)
    if unknown:
        code = min(unknown)
        raise BlendError(f"the model has no language `{code}`", suggest(code, known, "languages"))


def _load_model(data: bytes) -> Any:
    """Load a model by way of a temporary file, because fastText reads only paths."""
    import fasttext

    hint = "download it again"
    if not data.startswith(_MAGIC):
        raise BlendError("the language model is not a fastText file", hint)
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            return fasttext.load_model(file.name)
        except (ValueError, RuntimeError, MemoryError) as error:
            raise BlendError(f"the language model is damaged: {error}", hint) from None


def fetch_model(location: str | None, commit: str | None) -> tuple[bytes, str | None]:
    """Download a model, and return it with its commit if it is from the Hub.

    Without an `hf://` location, it is lid.176 from its official address.
    """
    address = _ON_HUB.fullmatch(location or "")
    if address is None:
        return _official_model(), None
    from huggingface_hub import HfApi, hf_hub_download, try_to_load_from_cache

    kind = "dataset" if address["dataset"] else "model"
    repo, file = address["repo"], address["file"]
    subject = str(location)
    if commit:
        cached = try_to_load_from_cache(repo, file, revision=commit, repo_type=kind)
        # Its hash is checked against the lock's, like that of a download.
        if isinstance(cached, str):
            return Path(cached).read_bytes(), commit
    with (
        hub_client.translate_errors(repo, subject, SourceError),
        tempfile.TemporaryDirectory() as cache,
    ):
        revision = commit or address["revision"]
        ask = partial(HfApi().repo_info, repo, revision=revision, repo_type=kind)
        commit = str(hub_client.call(ask, subject).sha)
        fetch = partial(hf_hub_download, repo, file, repo_type=kind, revision=commit)
        path = hub_client.call(lambda: fetch(cache_dir=cache), subject)
        return Path(path).read_bytes(), commit


def _official_model() -> bytes:
    import httpx2

    hint = "try again, or set `model` to a copy: a local path or `hf://org/repo/file`"
    try:
        reply = httpx2.get(OFFICIAL_URL, follow_redirects=True, timeout=60)
        data = reply.raise_for_status().content
    except httpx2.HTTPError as error:
        raise TransientError(f"cannot download {OFFICIAL_URL}: {error}", hint) from None
    if hashlib.sha256(data).hexdigest() != OFFICIAL_SHA256:
        raise SourceError(f"{OFFICIAL_URL} does not have the hash of lid.176.ftz", hint)
    return data
