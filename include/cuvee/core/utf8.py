"""Encodes a text once, however many readers want its bytes."""

from codecs import readbuffer_encode


def utf8(text: str) -> bytes:
    """Like `str.encode`, with the same errors. The text keeps its bytes, for fastokens to find."""
    if str.isascii(text):
        return text.encode()
    return readbuffer_encode(text)[0]


def require_unicode(text: str) -> None:
    """Raise `UnicodeEncodeError` for a lone surrogate. As with `utf8`, the text keeps its bytes."""
    if not text.isascii():
        readbuffer_encode(text)
