"""S3 objects, which are identified by their ETags and are read in place."""

from collections.abc import Iterator

from botocore.exceptions import ClientError

from cuvee.core.errors import SourceError
from cuvee.sources.locations.base import Entry, Location
from cuvee.spec.listing import SourceFile
from cuvee.store import Store
from cuvee.store.blobs import Blob
from cuvee.store.s3_client import error_code, get, pages, split_uri, translate_errors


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
    """An object that refuses to be read once its ETag is no longer the one listed."""

    def __init__(self, file: SourceFile) -> None:
        self.size = file.size
        self._uri = file.uri
        self._etag = file.identity.removeprefix("etag:")
        self._settings = file.s3

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        with translate_errors(self._uri, SourceError):
            try:
                data, etag = get(self._uri, start, end, self._settings, IfMatch=f'"{self._etag}"')
                # Not every server honours If-Match.
                if etag.strip('"') == self._etag:
                    return data
            except ClientError as error:
                if error_code(error) not in ("PreconditionFailed", "NoSuchKey"):
                    raise
        message = f"{self._uri} was changed or deleted during the build"
        raise SourceError(message, "build again to use what is there now")
