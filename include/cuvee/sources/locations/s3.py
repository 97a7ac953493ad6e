"""Reads a source's S3 object in place."""

from botocore.exceptions import ClientError

from cuvee.core.errors import SourceError
from cuvee.spec.listing import SourceFile
from cuvee.store.s3_client import error_code, get, translate_errors


class S3File:
    def __init__(self, file: SourceFile) -> None:
        self.size = file.size
        self._uri, self._etag = file.uri, file.identity.removeprefix("etag:")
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
