"""Copies Hub bytes into the store: whole files checked by hash, ranges pinned by commit."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress

from cuvee.sources import hub_client
from cuvee.sources.folders import raw_folder
from cuvee.spec.errors import SourceError
from cuvee.spec.listing import SourceFile
from cuvee.store import MissingKeyError, Store
from cuvee.store.paged import PagedFile, PagedWriter, open_paged, seal, unseal

_READ_TIMEOUT = 60
# Where the Hub last sent us for a file. Going there directly spares its rate limit.
_redirects: dict[str, str] = {}


def on_hub(file: SourceFile) -> bool:
    return file.uri.startswith("hf://")


def downloaded(store: Store, file: SourceFile) -> PagedFile | None:
    return open_paged(store, f"{raw_folder(file)}/whole")


def download(
    store: Store, file: SourceFile, advance: Callable[[int], object] = lambda size: None
) -> PagedFile:
    """The whole file, continuing from whatever an earlier attempt stored."""
    if whole := downloaded(store, file):
        return whole
    kind, _, expected = file.identity.partition(":")
    for _ in range(2):
        hasher = hashlib.sha256() if kind == "sha256" else hashlib.sha1(b"blob %d\0" % file.size)
        writer = PagedWriter(store, f"{raw_folder(file)}/whole")
        for data in writer.resume():
            hasher.update(data)
            advance(len(data))
        for data in _stream(file, writer.tell(), file.size):
            hasher.update(data)
            writer.write(data)
            advance(len(data))
        if hasher.hexdigest() == expected:
            return writer.commit()
        writer.discard()
    hint = "a proxy or mirror may be altering it: check HF_ENDPOINT"
    raise SourceError(f"{file.uri} twice failed to match the hash that the Hub lists", hint)


class HubRanges:
    """A file of which only the ranges asked for are downloaded, each once."""

    def __init__(self, store: Store, file: SourceFile) -> None:
        self.size = file.size
        self._store, self._file = store, file

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        key = f"{raw_folder(self._file)}/ranges/{start}-{end}"
        with suppress(MissingKeyError):
            data = unseal(self._store.read(key))
            if data is not None and len(data) == end - start:
                return data
        data = b"".join(_stream(self._file, start, end))
        self._store.put(key, seal(data))
        return data


def check_access(file: SourceFile) -> None:
    from huggingface_hub import get_hf_file_metadata

    repo, url = _address(file)
    with hub_client.explained(repo, f"dataset {repo}"):
        hub_client.call(lambda: get_hf_file_metadata(url, timeout=_READ_TIMEOUT), file.uri)


def split_address(uri: str) -> tuple[str, str, str]:
    """A file's dataset, commit and path."""
    repo, _, rest = uri.removeprefix("hf://").partition("@")
    commit, _, path = rest.partition("/")
    return repo, commit, path


def _address(file: SourceFile) -> tuple[str, str]:
    from huggingface_hub import hf_hub_url

    repo, commit, path = split_address(file.uri)
    return repo, hf_hub_url(repo, path, repo_type="dataset", revision=commit)


def _stream(file: SourceFile, start: int, end: int) -> Iterator[bytes]:
    """Exactly the bytes in `[start, end)`, reconnecting where a connection broke."""
    repo, url = _address(file)
    failures = 0
    with hub_client.explained(repo, file.uri):
        while start < end:
            try:
                for data in _request(url, start, end, file.size):
                    yield data
                    start, failures = start + len(data), 0
            except Exception as error:
                failures += 1
                hub_client.back_off(error, failures, file.uri)


def _request(url: str, start: int, end: int, size: int) -> Iterator[bytes]:
    import httpx2
    from huggingface_hub import get_session, hf_raise_for_status
    from huggingface_hub.utils._headers import build_hf_headers

    direct = _redirects.get(url)
    # The token is for the Hub alone; the client also drops it on a redirect to another origin.
    headers = {} if direct else build_hf_headers()
    headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    with get_session().stream(
        "GET", direct or url, headers=headers, timeout=_READ_TIMEOUT
    ) as reply:
        if direct and reply.is_client_error:
            # The signed address has expired. The caller comes back for the rest.
            _redirects.pop(url, None)
            return
        hf_raise_for_status(reply)
        if reply.url.netloc != httpx2.URL(url).netloc:
            _redirects[url] = str(reply.url)
        # A server may ignore Range and send the whole file.
        position = start if reply.status_code == 206 else 0
        wanted = f"bytes {start}-{end - 1}/{size}"
        if reply.status_code == 206 and reply.headers.get("Content-Range") != wanted:
            raise httpx2.RemoteProtocolError("the reply holds another range than the one asked for")
        for data in reply.iter_bytes():
            if piece := data[max(start - position, 0) : end - position]:
                yield piece
            position += len(data)
            if position > end:
                return
    if position < end:
        raise httpx2.RemoteProtocolError("the reply ended early")
