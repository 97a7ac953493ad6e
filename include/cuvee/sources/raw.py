"""Where the store keeps a file's download, and what it was converted into."""

from cuvee.core.hashing import digest
from cuvee.spec.listing import ListedFile
from cuvee.store import keys


def raw_folder(file: ListedFile) -> str:
    """The file's folder in the store. It goes by content, so copies of a file share it."""
    return f"{keys.RAW}/{digest(file.identity, file.size)}"
