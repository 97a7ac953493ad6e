"""A store under an S3 prefix. The server must support conditional writes."""

import base64
import hashlib
import math
import random
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from cuvee.core.errors import StoreError
from cuvee.core.memory import job_memory
from cuvee.core.threads import read_ahead
from cuvee.core.units import MIB, format_size
from cuvee.store.base import Bytes, MissingKeyError, Stat, Store, Write
from cuvee.store.s3_client import (
    CONFLICT,
    NOT_IMPLEMENTED,
    client,
    error_code,
    get,
    pages,
    split_uri,
    status_code,
    translate_errors,
)

PIECE_SIZE = 16 * MIB
_LARGEST_PIECE = 128 * MIB
_MOST_PIECES = 10_000
_PIECES_IN_FLIGHT = 4
_CONFLICT_ATTEMPTS = 8
_PAGE_SIZE = 1000
_DIGITS = "0123456789abcdef"
_ABSENT = ("NoSuchKey", "NotFound", "404")
_LOST_RACE = ("PreconditionFailed", "NoSuchKey")


class S3Store(Store):
    """Keeps each object under a bucket's prefix. An object's version is its ETag."""

    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        if start == end:
            return b""
        data, _ = self._get(key, start, end)
        return data

    def read_versioned(self, key: str) -> tuple[bytes, str]:
        return self._get(key, 0, None)

    def _get(self, key: str, start: int, end: int | None) -> tuple[bytes, str]:
        with translate_errors(self.uri(key)):
            try:
                return get(self.uri(key), start, end)
            except ClientError as error:
                if error_code(error) in _ABSENT:
                    raise self._missing(key) from None
                raise

    @contextmanager
    def writer(self, key: str, expected_size: int = 0) -> Iterator[Write]:
        with translate_errors(self.uri(key)), ThreadPoolExecutor(_PIECES_IN_FLIGHT) as threads:
            upload = _Upload(self._address(key), threads, _piece_size(expected_size))
            try:
                yield upload.write
                upload.finish()
            except BaseException:
                upload.abort()
                raise

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        request = self._address(key) | _body(data)
        if version is None:
            request["IfNoneMatch"] = "*"
        else:
            request["IfMatch"] = version
        with translate_errors(self.uri(key)):
            if self._put_if(request):
                return True
        # A retry loses to its own first attempt when only the reply went missing.
        with suppress(MissingKeyError):
            return self.read(key) == data
        return False

    def _put_if(self, request: dict[str, Any]) -> bool:
        """Send a conditional PUT, again after a conflict, and return whether its condition held."""
        conflicts = 0
        while True:
            try:
                client().put_object(**request)
                return True
            except ClientError as error:
                if error_code(error) in _LOST_RACE:
                    return False
                if status_code(error) == NOT_IMPLEMENTED:
                    raise self._no_conditional_writes() from None
                conflicts += 1
                # A conflict says only that another write was under way. That one may fail too.
                if status_code(error) != CONFLICT or conflicts == _CONFLICT_ATTEMPTS:
                    raise
            time.sleep(random.uniform(0, 0.02 * 2**conflicts))

    def stat(self, key: str) -> Stat | None:
        with translate_errors(self.uri(key)):
            try:
                reply = client().head_object(**self._address(key))
            except ClientError as error:
                if error_code(error) in _ABSENT:
                    return None
                raise
        return Stat(key, reply["ContentLength"], reply["LastModified"].timestamp(), reply["ETag"])

    def walk(self, folder: str) -> Iterator[Stat]:
        return self._walk(folder, "")

    def walk_hashed(self, folder: str) -> Iterator[Stat]:
        # Each page names the next, so one listing cannot go faster than a page a round trip.
        bucket, parent = split_uri(self.uri(f"{folder}/"))
        with translate_errors(self.uri(folder)):
            first_page = next(pages(bucket, parent, MaxKeys=_PAGE_SIZE))
        if not first_page.get("IsTruncated"):
            yield from _stats(first_page, folder, parent)
            return
        for stats in read_ahead(lambda digit: list(self._walk(folder, digit)), _DIGITS, 16):
            yield from stats

    def _walk(self, folder: str, prefix: str) -> Iterator[Stat]:
        bucket, parent = split_uri(self.uri(f"{folder}/"))
        with translate_errors(self.uri(folder)):
            for page in pages(bucket, parent + prefix):
                yield from _stats(page, folder, parent)

    def children(self, folder: str, prefix: str = "") -> list[str]:
        bucket, parent = split_uri(self.uri(f"{folder}/"))
        found: list[str] = []
        with translate_errors(self.uri(folder)):
            for page in pages(bucket, parent + prefix, Delimiter="/"):
                found += [entry["Key"] for entry in page.get("Contents", [])]
                found += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        names = {key.removeprefix(parent).rstrip("/") for key in found}
        # Some tools mark a folder with an empty object of its own name.
        names.discard("")
        return sorted(names)

    def delete(self, key: str) -> None:
        with translate_errors(self.uri(key)):
            client().delete_object(**self._address(key))

    def _address(self, key: str) -> dict[str, Any]:
        bucket, path = split_uri(self.uri(key))
        return {"Bucket": bucket, "Key": path}


def _stats(page: Any, folder: str, parent: str) -> Iterator[Stat]:
    """The objects on a page of a folder's listing. `parent` is the folder's path in the bucket."""
    for entry in page.get("Contents", []):
        if not entry["Key"].endswith("/"):
            key = f"{folder}/{entry['Key'].removeprefix(parent)}"
            yield Stat(key, entry["Size"], entry["LastModified"].timestamp(), entry["ETag"])


def _piece_size(expected_size: int) -> int:
    """Choose the size of an upload's pieces, with room for 20 times the expected size.

    It cannot grow on the way, because some servers want all pieces but the last equal.
    """
    wanted = math.ceil(20 * expected_size / (_MOST_PIECES * MIB)) * MIB
    return min(max(wanted, PIECE_SIZE), _LARGEST_PIECE)


def _pieces_in_flight(piece_size: int) -> int:
    """How many to send at once, so that with the one being filled they take half a job's memory."""
    affordable = job_memory() // (2 * piece_size) - 1
    return min(max(affordable, 1), _PIECES_IN_FLIGHT)


class _Upload:
    """One PUT for a small object; a multipart upload, in bounded memory, for a large one."""

    def __init__(
        self, address: dict[str, Any], threads: ThreadPoolExecutor, piece_size: int
    ) -> None:
        self._address = address
        self._threads = threads
        self._piece_size = piece_size
        self._in_flight = _pieces_in_flight(piece_size)
        self._buffer = bytearray()
        self._size = 0
        self._pieces: list[Future[Any]] = []
        self._id: str | None = None

    def write(self, data: Bytes) -> None:
        """Take more of the object, and send each piece that is full."""
        self._buffer += data
        self._size += len(data)
        size = self._piece_size
        if self._size > size * _MOST_PIECES:
            limit = format_size(size * _MOST_PIECES)
            message = f"{self._address['Key']} is larger than the {limit} that one upload can hold"
            raise StoreError(message, "divide the blend, or use a folder as the store")
        while len(self._buffer) > size:
            self._send(size)

    def finish(self) -> None:
        """Send the rest, and make the object appear."""
        if self._id is None:
            client().put_object(**self._address | _body(bytes(self._buffer)))
            return
        self._send(len(self._buffer))
        pieces: Any = {"Parts": [piece.result() for piece in self._pieces]}
        try:
            client().complete_multipart_upload(
                **self._address, UploadId=self._id, MultipartUpload=pieces
            )
        except ClientError as error:
            # A retry finds the upload gone when only the first attempt's reply went missing.
            if error_code(error) != "NoSuchUpload" or not self._arrived():
                raise

    def _arrived(self) -> bool:
        with suppress(ClientError):
            return client().head_object(**self._address)["ContentLength"] == self._size
        return False

    def abort(self) -> None:
        """Stop sending, and ask the server to drop the pieces that it has."""
        self._threads.shutdown(cancel_futures=True)
        if self._id is not None:
            with suppress(ClientError, BotoCoreError):
                client().abort_multipart_upload(**self._address, UploadId=self._id)

    def _send(self, size: int) -> None:
        """Start uploading this much of the buffer, after waiting if too much is under way."""
        if self._id is None:
            self._id = client().create_multipart_upload(**self._address)["UploadId"]
        if len(self._pieces) >= self._in_flight:
            self._pieces[-self._in_flight].result()
        with memoryview(self._buffer)[:size] as piece:
            data = bytes(piece)
        del self._buffer[:size]
        number = len(self._pieces) + 1
        self._pieces.append(self._threads.submit(self._put, self._id, number, data))

    def _put(self, upload: str, number: int, data: bytes) -> dict[str, Any]:
        request = self._address | _body(data)
        reply = client().upload_part(**request, UploadId=upload, PartNumber=number)
        return {"PartNumber": number, "ETag": reply["ETag"]}


def _body(data: bytes) -> dict[str, Any]:
    """The arguments that send these bytes with a checksum for the server to verify."""
    checksum = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(checksum).decode()}
