"""`language`: fastText's language identification."""

import hashlib
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cuvee.core.errors import BlendError, SourceError, TransientError, suggest
from cuvee.curation.sample import Sample
from cuvee.sources.locations.hub import client as hub_client
from cuvee.spec.curation import Language

OFFICIAL_URL = "https://dl.fbaipublicfiles.com/fasttext/supervised-models/lid.176.ftz"
OFFICIAL_SHA256 = "8f3472cfe8738a7b6099e8e999c3cbfae0dcd15696aac7d7738a8039db603e83"
_MAGIC = (793712314).to_bytes(4, "little")
_LABEL = "__label__"
_ON_HUB = re.compile(
    r"hf://(?P<dataset>datasets/)?(?P<repo>[^/]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)"
)


def language_filter(settings: Language, data: bytes) -> Callable[[Sample], str | None]:
    """Make the step's check from the bytes of a fastText model.

    The check returns the reason for dropping a row, or None to keep it.
    """
    model = _load_model(data)
    all_labels, _ = model.predict("a", k=-1, threshold=-1)
    known = [label.removeprefix(_LABEL) for label in all_labels]
    unknown = set(settings.keep) - set(known)
    if unknown:
        code = min(unknown)
        raise BlendError(f"the model has no language `{code}`", suggest(code, known, "languages"))

    def check(sample: Sample) -> str | None:
        text = sample.templated if settings.templated else sample.text
        labels, scores = model.predict(text[: settings.characters].replace("\n", " ").strip())
        code = labels[0].removeprefix(_LABEL) if labels else "unknown"
        if code not in settings.keep:
            return f"other: {code}"
        if scores[0] < settings.min_score:
            return f"uncertain: {code} at {scores[0]:.2f}"
        return None

    return check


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
