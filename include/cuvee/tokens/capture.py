"""Builds a snapshot with transformers. It runs as a process of its own.

transformers takes seconds to import and hundreds of MiB that it never gives back; no stage should
carry that. The request arrives as JSON on standard input and the snapshot leaves in a file.
"""

import gc
import json
import os
import sys
import tempfile
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from cuvee.sources.locations.hub import client as hub_client
from cuvee.tokens import probes
from cuvee.tokens.chat import ChatRenderer
from cuvee.tokens.reference import load_reference
from cuvee.tokens.snapshot import Snapshot
from cuvee.tokens.time_limit import RenderLimitError

# Llama 3's templates fall back on this date when they are given none.
TEMPLATE_DATE = "2024-07-26"


def capture(location: str, commit: str | None, chat_template: str | None) -> Snapshot:
    """Load a tokenizer from a folder or the Hub and freeze it, with `chat_template` if given."""
    from transformers import AutoTokenizer

    load = partial(
        AutoTokenizer.from_pretrained, location, revision=commit, trust_remote_code=False
    )
    tokenizer = hub_client.call(load, f"tokenizer {location}")
    if chat_template is not None:
        tokenizer.chat_template = chat_template
    return snapshot_of(tokenizer)


def snapshot_of(tokenizer: Any) -> Snapshot:
    """Freeze a transformers tokenizer. This clears its truncation and padding."""
    templates = getattr(tokenizer, "chat_template", None) or {}
    if not isinstance(templates, dict):
        templates = {"default": templates}
    specials = {
        number: token.content
        for number, token in sorted(tokenizer.added_tokens_decoder.items())
        if token.special
    }
    vocabulary = tokenizer.get_vocab()
    if len(vocabulary) <= len(specials) + 2:
        # Given a config alone, transformers makes up a tokenizer with nothing in it.
        raise ValueError("it has no vocabulary; is tokenizer.json missing?")
    snapshot = Snapshot(
        definition=_definition(tokenizer),
        files={},
        vocab_size=max(vocabulary.values()) + 1,
        eod_id=tokenizer.eos_token_id,
        special_ids=specials,
        unknown_id=tokenizer.unk_token_id,
        split_special_tokens=bool(tokenizer.split_special_tokens),
        named_tokens={
            key: str(token) for key, token in sorted(tokenizer.special_tokens_map.items())
        },
        templates=dict(sorted(templates.items())),
        template_date=TEMPLATE_DATE,
        chat_problem=None,
    )
    if not (snapshot.definition and _encodes_alike(tokenizer, snapshot)):
        snapshot = msgspec.structs.replace(snapshot, definition="", files=_saved(tokenizer))
    return msgspec.structs.replace(snapshot, chat_problem=_chat_problem(tokenizer, snapshot))


def _definition(tokenizer: Any) -> str:
    """The backend as JSON, or "" for a tokenizer that has no `tokenizers` backend."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return ""
    backend.no_truncation()
    backend.no_padding()
    if getattr(backend.model, "dropout", None):
        raise ValueError("it uses BPE dropout, so its ids change from run to run")
    return str(backend.to_str())


def _encodes_alike(tokenizer: Any, snapshot: Snapshot) -> bool:
    """Whether the backend alone gives the tokenizer's ids. Some classes do more than call it."""
    encode = load_reference(snapshot).encode
    for text in probes.texts_with(list(snapshot.special_ids.values())):
        for framed in (True, False):
            if encode(text, framed) != tokenizer(text, add_special_tokens=framed)["input_ids"]:
                return False
    return True


def _saved(tokenizer: Any) -> dict[str, bytes]:
    """The files that `save_pretrained` writes, by name."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        paths = sorted(Path(folder).iterdir())
        return {path.name: path.read_bytes() for path in paths if path.is_file()}


def _chat_problem(tokenizer: Any, snapshot: Snapshot) -> str | None:
    """Say why Cuvee cannot render conversations exactly as transformers does, if it cannot."""
    if "default" not in snapshot.templates:
        return "the tokenizer has no chat template"
    if getattr(tokenizer, "sanitize_control_tokens", False):
        return "the tokenizer sets `sanitize_control_tokens`, which Cuvee cannot reproduce"
    try:
        renderer = ChatRenderer(snapshot.templates, snapshot.named_tokens, date.today())
    except Exception as error:
        return f"the chat template does not compile: {error}"
    for messages, tools in probes.CONVERSATIONS:
        ours = partial(renderer.render, messages, tools)
        theirs = partial(tokenizer.apply_chat_template, messages, tools=tools, tokenize=False)
        try:
            # First, because transformers has no limit.
            expected = _outcome(ours)
        except RenderLimitError as error:
            return error.message
        if expected != _outcome(theirs):
            return "Cuvee and this version of transformers render the chat template differently"
    return None


def _outcome(render: Callable[[], str]) -> str | None:
    """The rendered text, or None if the template refuses the conversation."""
    try:
        return render()
    except RenderLimitError:
        raise
    except Exception:
        return None


def main() -> None:
    """Serve one request. On failure, the target file holds the message and the exit status is 1."""
    # Tokenizers do not need torch, but transformers imports it whenever it can.
    sys.modules["torch"] = None  # type: ignore[assignment]
    gc.disable()
    request = json.load(sys.stdin)
    target = Path(request.pop("target"))
    try:
        target.write_bytes(msgspec.json.encode(capture(**request)))
    except Exception as error:
        target.write_text(getattr(error, "message", None) or str(error) or repr(error))
        sys.exit(1)
    # Taking transformers and two tokenizers apart takes longer than ending.
    os._exit(0)


if __name__ == "__main__":
    main()
