"""Gets a file's bytes from the Hub, within its rate limit.

The Hub limits how often a client may *resolve* a file, which is to ask where its bytes lie. So a
process resolves a large file once, and reads every range from the address that it was given.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from cuvee.core.threads import read_ahead
from cuvee.core.units import MIB
from cuvee.sources.locations.hub import client as hub_client
from cuvee.sources.locations.hub.quiet import quiet_hub
from cuvee.spec.listing import SourceFile

# One stream gives about 40 MB/s, and the Hub refuses to send a very large file in one.
RANGE_SIZE = 8 * MIB
_RANGES_AT_ONCE = 8
_READ_TIMEOUT = 60
_MOST_REDIRECTS = 10
_MOST_ADDRESSES = 4096


@dataclass
class _Address:
    """Where the Hub last sent this process for a file."""

    url: str | None = None
    ignores_ranges: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


_addresses: dict[str, _Address] = {}
# A thread of the parent may have held a lock.
os.register_at_fork(after_in_child=_addresses.clear)


def file_address(repo: str, commit: str, path: str) -> str:
    """The `uri` of a dataset's file at a commit."""
    return f"hf://{repo}@{commit}/{path}"


def split_address(uri: str) -> tuple[str, str, str]:
    """A file's dataset, commit and path."""
    repo, _, rest = uri.removeprefix("hf://").partition("@")
    commit, _, path = rest.partition("/")
    return repo, commit, path


def is_in_git(file: SourceFile) -> bool:
    """Whether a file is kept in git, and not in LFS.

    The Hub serves these small files itself, so that every request for one is a resolve.
    """
    return file.identity.startswith("git:")


def check_access(file: SourceFile) -> None:
    """Fail if the dataset is gated. Anyone may list one; only asking for a file shows the gate."""
    from huggingface_hub import get_hf_file_metadata

    repo, _, _ = split_address(file.uri)
    url = _hub_url(file)
    with hub_client.translate_errors(repo, f"dataset {repo}"):
        hub_client.call(lambda: get_hf_file_metadata(url, timeout=_READ_TIMEOUT), file.uri)


def stream_to_end(file: SourceFile, start: int) -> Iterator[bytes]:
    """The rest of a file, in order, over several connections if it is large."""
    first_end = min(start + RANGE_SIZE, file.size)
    yield from stream(file, start, first_end)
    if _address(file).ignores_ranges or is_in_git(file):
        yield from stream(file, first_end, file.size)
        return

    def read_range(at: int) -> bytes:
        return b"".join(stream(file, at, min(at + RANGE_SIZE, file.size)))

    yield from read_ahead(read_range, range(first_end, file.size, RANGE_SIZE), _RANGES_AT_ONCE)


def stream(file: SourceFile, start: int, end: int) -> Iterator[bytes]:
    """Exactly the bytes in `[start, end)`, reconnecting where a connection broke."""
    failures = 0
    repo, _, _ = split_address(file.uri)
    with hub_client.translate_errors(repo, file.uri):
        while start < end:
            try:
                for data in _request(file, start, end):
                    yield data
                    start += len(data)
                    failures = 0
            except Exception as error:
                failures += 1
                hub_client.back_off(error, failures, file.uri)


def _hub_url(file: SourceFile) -> str:
    from huggingface_hub import hf_hub_url

    repo, commit, path = split_address(file.uri)
    return hf_hub_url(repo, path, repo_type="dataset", revision=commit)


def _address(file: SourceFile) -> _Address:
    if len(_addresses) > _MOST_ADDRESSES:
        _addresses.clear()
    return _addresses.setdefault(_hub_url(file), _Address())


def _hub_headers() -> dict[str, str]:
    """The token and the user agent, which are for the Hub's own host alone."""
    from huggingface_hub import utils

    with quiet_hub:
        # `utils` exports its names lazily, which mypy cannot follow.
        return dict(utils.build_hf_headers())  # type: ignore[attr-defined]


def _resolve(url: str) -> str:
    """The address of a file's bytes. Asked with `Range`, the Hub would sign it for that alone."""
    import httpx2
    from huggingface_hub import get_session, hf_raise_for_status

    session = get_session()
    request = session.build_request("GET", url, headers=_hub_headers(), timeout=_READ_TIMEOUT)
    for _ in range(_MOST_REDIRECTS):
        with closing(session.send(request, stream=True, follow_redirects=False)) as reply:
            hf_raise_for_status(reply)
            if reply.next_request is None:
                return str(reply.url)
            # So that the connection can be used again.
            reply.read()
        request = reply.next_request
        # Any other redirect is to a dataset's new name, or from a mirror to the Hub.
        if "X-Linked-Etag" in reply.headers:
            return str(request.url)
    raise httpx2.RemoteProtocolError("the redirects do not end")


def _request(file: SourceFile, start: int, end: int) -> Iterator[bytes]:
    """One attempt at a range. It yields nothing if the file's address has expired."""
    import httpx2
    from huggingface_hub import get_session, hf_raise_for_status

    hub_url = _hub_url(file)
    address = _address(file)
    with address.lock:
        is_new = address.url is None
        if address.url is None:
            address.url = hub_url if is_in_git(file) else _resolve(hub_url)
        url = address.url
    # The token is for the Hub alone; the client also drops it on a redirect to another origin.
    is_at_hub = httpx2.URL(url).netloc == httpx2.URL(hub_url).netloc
    headers = _hub_headers() if is_at_hub else {}
    headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    with get_session().stream("GET", url, headers=headers, timeout=_READ_TIMEOUT) as reply:
        if reply.status_code in (400, 401, 403, 404, 410) and not is_at_hub:
            with address.lock:
                # Another thread may have replaced it already.
                if address.url == url:
                    address.url = None
            if is_new:
                raise httpx2.RemoteProtocolError(f"its storage answers HTTP {reply.status_code}")
            return
        hf_raise_for_status(reply)
        position = start
        if reply.status_code != 206:
            # The reply is the whole file.
            position = 0
            address.ignores_ranges = True
        elif reply.headers.get("Content-Range") != f"bytes {start}-{end - 1}/{file.size}":
            raise httpx2.RemoteProtocolError("the reply holds another range than the one asked for")
        for data in reply.iter_bytes():
            if wanted := data[max(start - position, 0) : end - position]:
                yield wanted
            position += len(data)
            if position > end:
                return
    if position < end:
        raise httpx2.RemoteProtocolError("the reply ended early")
