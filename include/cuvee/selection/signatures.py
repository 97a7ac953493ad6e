"""Published signatures: the MinHash bands of a ledger's kept rows, for `dedup.against`.

They have their ledger's name, which already covers their shape and version. No manifest names
them, so a release is the same with or without them. A file is sealed, and holds a header and then,
for each kept row in order, a little-endian 64-bit number for each band.
"""

from collections.abc import Iterable

import numpy as np
import xxhash
from msgspec import Struct
from numpy.typing import NDArray

from cuvee.core.errors import StoreError
from cuvee.core.units import MIB
from cuvee.spec.manifest import Ledger, SourceEntry
from cuvee.store import Store, keys
from cuvee.store.sealed import read_sealed, sealed_size, sealed_writer

_MAGIC = b"cuvee.signatures.1\n"
_HEADER_SIZE = len(_MAGIC) + 16
_BAND = np.dtype("<u8")
_CHECKED_AT_ONCE = 8 * MIB


class SignatureFile(Struct, frozen=True):
    """Where a ledger's signatures lie, and all that a reader holds them to."""

    path: str
    ledger_digest: str
    documents: int
    bands: int

    @property
    def header(self) -> bytes:
        """Ties the file to its ledger, so that no other file can pass for it."""
        described = f"{self.ledger_digest} {self.documents} {self.bands}"
        return _MAGIC + xxhash.xxh3_128_digest(described.encode())

    @property
    def stored_size(self) -> int:
        """The size of the whole file in a store."""
        return sealed_size(self.position_of(self.documents))

    def position_of(self, document: int) -> int:
        """Where the bands of the kept row with this index begin."""
        return _HEADER_SIZE + document * self.bands * _BAND.itemsize


class SignatureMetadata(Struct, frozen=True):
    """What `assemble` wrote. It only spares later builds from reading the file again."""

    file: SignatureFile
    ledger: str
    validated_fingerprint: str = ""
    """A digest of the above and the files' stamps, from when they were last read back."""
    distrusted: list[str] = []
    """As for shards, whose ledger can change with the version of fastokens."""

    @property
    def paths(self) -> list[str]:
        """The keys of the files which, if written again, call for another check."""
        return [self.file.path, self.ledger]


def signature_file(ledger: Ledger, documents: int, bands: int) -> SignatureFile:
    """Describe the signatures of a ledger with this many kept rows."""
    return SignatureFile(keys.signatures(ledger.path), ledger.digest, documents, bands)


def signature_files(source: SourceEntry) -> list[SignatureFile]:
    """Describe those of each of a published source's ledgers. Empty without `dedup: near`."""
    shape = source.recipe.minhash
    if shape is None:
        return []
    pairs = zip(source.ledgers, source.kept_by_ledger(), strict=True)
    return [signature_file(ledger, documents, shape.bands) for ledger, documents in pairs]


def write_signatures(
    store: Store, file: SignatureFile, groups: Iterable[NDArray[np.uint64]]
) -> None:
    """Store signatures, which come as arrays with a line for each kept row."""
    with sealed_writer(store, file.path) as writer:
        writer.write(file.header)
        for bands in groups:
            writer.write(bands.astype(_BAND, copy=False).tobytes())


def require_whole(store: Store, file: SignatureFile) -> None:
    """Raise unless the file is there, has its full length, and is that of its ledger."""
    stat = store.stat(file.path)
    if stat is None:
        raise _damaged(store, file, "it does not exist")
    if stat.size != file.stored_size:
        raise _damaged(store, file, f"it has {stat.size:,} bytes, not {file.stored_size:,}")
    if _read(store, file, 0, _HEADER_SIZE) != file.header:
        raise _damaged(store, file, "it belongs to another ledger")


def read_signatures(store: Store, file: SignatureFile, start: int, stop: int) -> NDArray[np.uint64]:
    """The bands of the kept rows `[start, stop)`, a line for each. Call `require_whole` first."""
    data = _read(store, file, file.position_of(start), file.position_of(stop))
    return np.frombuffer(data, _BAND).reshape(-1, file.bands)


def signature_problems(store: Store, file: SignatureFile) -> list[str]:
    """Read a whole file, and say what is wrong with it."""
    size = file.position_of(file.documents)
    try:
        require_whole(store, file)
        for start in range(0, size, _CHECKED_AT_ONCE):
            _read(store, file, start, min(start + _CHECKED_AT_ONCE, size))
    except _DamagedSignaturesError as error:
        return [error.message]
    return []


class _DamagedSignaturesError(StoreError):
    """The store answered, but not with what was written."""


def _read(store: Store, file: SignatureFile, start: int, end: int) -> bytes:
    data = read_sealed(store, file.path, start, end)
    if data is None or len(data) != end - start:
        raise _damaged(store, file, "it does not match its checksums")
    return data


def _damaged(store: Store, file: SignatureFile, problem: str) -> StoreError:
    return _DamagedSignaturesError(
        f"{store.uri(file.path)} is damaged: {problem}",
        "building that release again, from its config.yaml and blend.lock, restores it",
    )
