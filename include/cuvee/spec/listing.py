"""The pinned files of a source."""

from msgspec import Struct

from cuvee.core.hashing import digest


class ListedFile(Struct, frozen=True, omit_defaults=True):
    """What a file is, wherever it lies."""

    name: str
    size: int
    identity: str
    """`sha256:…` or `git:…` (a blob's SHA-1) on the Hub, `etag:…` on S3, `blake3:…` on disk."""
    attached: str = ""
    """For a table that names media files, a digest of the files in its folder."""
    attached_size: int = 0

    @property
    def content(self) -> tuple[str, str]:
        """What must be equal for two files to give the same rows."""
        return self.identity, self.attached


class S3Settings(Struct, frozen=True, omit_defaults=True):
    """How to reach a source's bucket, where that differs from the store's. None of it is secret."""

    anonymous: bool = False
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    connection: str | None = None
    requester_pays: bool = False


class SourceFile(ListedFile, frozen=True, kw_only=True):
    """A listed file and how this run reaches it."""

    uri: str
    """An absolute path, or an address such as `s3://bucket/key` or `hf://org/name@commit/path`."""
    stamp: str = ""
    """A local file's size and times when it was hashed."""
    attached_at: str = ""
    """Where the store keeps the list of the attached files."""
    s3: S3Settings | None = None


def listed(files: list[SourceFile]) -> list[ListedFile]:
    """The files without how they are reached, as locks and releases record them."""
    return [
        ListedFile(file.name, file.size, file.identity, file.attached, file.attached_size)
        for file in files
    ]


def listing_digest(files: list[SourceFile]) -> str:
    """What a lock pins a source to: its files' names, contents and order."""
    return digest(listed(files))


class FileChanges(Struct, frozen=True):
    """How two listings of a source differ, by the files' names."""

    added: list[str]
    removed: list[str]
    changed: list[str]


def compare_listings(before: list[ListedFile], after: list[ListedFile]) -> FileChanges:
    """What happened to a source's files between two listings."""
    old = {file.name: file for file in before}
    new = {file.name: file for file in after}
    changed = []
    for name, file in new.items():
        if name not in old or file.content == old[name].content:
            continue
        if file.identity != old[name].identity:
            changed.append(name)
        else:
            changed.append(f"the media beside {name}")
    return FileChanges(
        added=[name for name in new if name not in old],
        removed=[name for name in old if name not in new],
        changed=changed,
    )
