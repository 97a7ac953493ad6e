"""Where the cache keeps a file's download, and what it was converted into."""

from cuvee.core.hashing import digest
from cuvee.spec.listing import ListedFile
from cuvee.store import keys


def raw_folder(file: ListedFile) -> str:
    return f"{keys.RAW}/{digest(file.identity, file.size)}"
