"""Reads back the files of any output: first against their hashes, then with its own checks."""

import hashlib
from collections.abc import Iterator
from typing import Any

from cuvee.core.jobs import ProgressCallback, no_progress
from cuvee.outputs.base import Output
from cuvee.outputs.lookup import outputs_of_release
from cuvee.spec.manifest import Manifest, OutputFile, TokenizerEntry
from cuvee.store import MissingKeyError, Store


def file_problems(
    store: Store,
    file: OutputFile,
    output: Output[Any] | None,
    tokenizer: TokenizerEntry | None,
    advance: ProgressCallback = no_progress,
) -> list[str]:
    """Say what is wrong with one file. Without its `output`, only hash and size are checked."""
    hasher = hashlib.sha256()
    size = 0

    def hashed_chunks() -> Iterator[bytes]:
        nonlocal size
        for data in store.stream(file.path):
            hasher.update(data)
            size += len(data)
            advance(len(data))
            yield data

    problems: list[str] = []
    chunks = hashed_chunks()
    try:
        if output:
            problems += output.check_bytes(file, chunks)
        # Whatever the output left unread must still be hashed.
        for _ in chunks:
            pass
    except MissingKeyError as error:
        return [error.message]
    if hasher.hexdigest() != file.sha256 or size != file.size:
        return [f"{file.path} does not match its hash"]
    if output:
        problems += output.check_file(store, file, tokenizer)
    return [f"{file.path}: {problem}" for problem in dict.fromkeys(problems)]


def manifest_problems(manifest: Manifest) -> list[str]:
    """Say where the files of a release's outputs do not add up to its documents."""
    problems: list[str] = []
    for output in outputs_of_release(manifest).values():
        problems += output.check_manifest(manifest)
    return problems
