"""S3 objects, which are identified by their ETags and are read in place."""

from collections.abc import Iterator
from functools import lru_cache

from botocore.exceptions import ClientError

from cuvee.core.errors import SourceError
from cuvee.core.units import MIB
from cuvee.sources.locations.base import Entry, Location
from cuvee.sources.readers.sniffing import HEAD_SIZE
from cuvee.spec.listing import SourceFile
from cuvee.store import Store
from cuvee.store.blobs import Blob
from cuvee.store.s3_client import error_code, get, pages, split_uri, translate_errors

_PARQUET_TRAILER_SIZE = 8
_LARGEST_FOOTER = 4 * MIB


class S3(Location):
    """S3, or a server that speaks its protocol: `s3://bucket/key`."""

    def list_files(self, prefix: str) -> Iterator[Entry]:
        bucket, key_prefix = split_uri(prefix)
        with translate_errors(prefix, SourceError):
            for page in pages(bucket, key_prefix, self.s3):
                for listed in page.get("Contents", []):
                    # Consoles make an empty object to stand for a folder.
                    if not listed["Key"].endswith("/"):
                        uri = f"s3://{bucket}/{listed['Key']}"
                        yield Entry(uri, listed["Size"], version=listed["ETag"].strip('"'))

    def identify(self, entry: Entry, name: str) -> SourceFile:
        return SourceFile(name, entry.size, f"etag:{entry.version}", uri=entry.uri, s3=self.s3)

    def open(self, store: Store, file: SourceFile) -> Blob:
        return S3File(file)


class S3File:
    """An object that refuses to be fetched once its ETag is no longer the one listed."""

    def __init__(self, file: SourceFile) -> None:
        self.size = file.size
        self._file = file

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        is_head = start == 0 and end <= HEAD_SIZE
        is_footer = end >= self.size - _PARQUET_TRAILER_SIZE and end - start <= _LARGEST_FOOTER
        if is_head or is_footer:
            return _fetch_once(self._file, start, end)
        return _fetch(self._file, start, end)


@lru_cache(maxsize=32)
def _fetch_once(file: SourceFile, start: int, end: int) -> bytes:
    """Each part of a file reads its head, and a Parquet file's footer, and more than once."""
    return _fetch(file, start, end)


def _fetch(file: SourceFile, start: int, end: int) -> bytes:
    listed_etag = file.identity.removeprefix("etag:")
    with translate_errors(file.uri, SourceError):
        try:
            data, etag = get(file.uri, start, end, file.s3, IfMatch=f'"{listed_etag}"')
            # Not every server honours If-Match.
            if etag.strip('"') == listed_etag:
                return data
        except ClientError as error:
            if error_code(error) not in ("PreconditionFailed", "NoSuchKey"):
                raise
    message = f"{file.uri} was changed or deleted during the build"
    raise SourceError(message, "build again to use what is there now")
