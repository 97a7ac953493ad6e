"""Decompresses gzip, zstd, bz2 and xz, and refuses any that is cut short or damaged.

The standard library's file objects pass over a damaged later stream as trailing garbage, and so
lose the rest of the file without a word. This drives the decompressors directly.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from cuvee.core.errors import damaged_file
from cuvee.core.units import MIB

_OUTPUT_SIZE = MIB
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    # pzstd starts with a frame that decoders skip.
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}


def compression_of(head: bytes) -> str | None:
    """The codec that a file's first bytes announce, if any."""
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def decompressed(chunks: Iterable[bytes], codec: str, origin: str) -> Iterator[bytes]:
    """Decompress every stream in a file, in chunks of bounded size however well it compresses."""
    stream = None
    for data in chunks:
        while True:
            if stream is None:
                # Zeros may pad the gap between streams, and the end.
                if not (data := data.lstrip(b"\0")):
                    break
                stream = _decompressor(codec)
            try:
                output = stream.decompress(data, _OUTPUT_SIZE)
            except Exception as error:
                raise damaged_file(origin, error) from None
            if output:
                yield output
            data = b""
            if stream.eof:
                data, stream = stream.unused_data, None
            elif stream.needs_input and len(output) < _OUTPUT_SIZE:
                break
    if stream is not None:
        raise damaged_file(origin, f"its {codec} stream does not end")


def _decompressor(codec: str) -> Any:
    """A new decompressor with the interface of `bz2.BZ2Decompressor`."""
    if codec == "gzip":
        from isal import igzip_lib

        return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor()
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    # Large corpora are often written with `zstd --long=31`.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})
