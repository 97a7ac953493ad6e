"""Tells what a file holds from its first bytes. Its name decides only among kinds of plain text."""

import codecs
import json
import re
from typing import Literal

from cuvee.core.errors import SourceError, damaged_file
from cuvee.core.units import KIB
from cuvee.sources.names import READABLE, named_format

Format = Literal[
    "jsonl", "jsonl with CR", "json array", "json objects", "table", "text", "parquet", "arrow"
]

HEAD_SIZE = 4 * KIB
_ASCII_START = re.compile(r"[\t-~]{4}")
_JSON_LINE = re.compile(rb"(^|[\r\n])(\xef\xbb\xbf)?[ \t\0]*\{")
_JSON_OBJECT = re.compile(rb'\{\s*"[^"]*"\s*:')
_JSON_ARRAY = re.compile(rb'\[\s*([{\["\]]|null|$)')
_INDENTED_OBJECT = re.compile(rb'\{([^\n]*[,\[{])?\s*\n(\s*"|[ \t]+\{)')


def wide_encoding(head: bytes) -> str | None:
    """The codec of a file in UTF-16 or UTF-32. None for UTF-8, and for what is not text."""
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        return None
    # Without a byte order mark, the guess rests on one NUL, which may as well be padding in UTF-8.
    is_guess = encoding.endswith(("-le", "-be"))
    if is_guess and not _ASCII_START.match(head.decode(encoding, errors="replace")):
        return None
    return encoding


def columnar_format(head: bytes) -> Format | None:
    """Parquet or Arrow, if these first bytes are those of either."""
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    return None


def content_format(head: bytes, name: str, origin: str) -> Format:
    """The format of a file, from its first bytes after decompression.

    A file that is not data fails here, and not later as a heap of bad rows.
    """
    if columnar := columnar_format(head):
        return columnar
    text = head.removeprefix(codecs.BOM_UTF8).lstrip(b" \t\r\n\0")
    named = named_format(name)
    if text.startswith(b"version https://git-lfs"):
        hint = "run `git lfs pull`, or name the dataset with `hf_dataset`"
        raise SourceError(f"{origin} is a Git LFS pointer, not the data", hint)
    if text[:15].lower().startswith((b"<!doctype html", b"<html")) and named != "text":
        raise SourceError(f"{origin} is a web page, not data", "download the raw file again")
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or head[257:262] == b"ustar":
        hint = "unpack it, export the sheet as `CSV UTF-8`, or give a tar's source a `sample_type`"
        raise SourceError(f"{origin} is an archive or a spreadsheet", hint)
    if named in ("table", "text") and text and not _JSON_OBJECT.match(text):
        if re.search(rb"[\0-\x06]", text.rstrip(b"\0")) is None:
            return "table" if named == "table" else "text"
        hint = f"remove them, or convert the file. {READABLE}"
        raise SourceError(f"{origin} is not plain text: it has NUL or other control bytes", hint)
    if named in ("parquet", "arrow") and head and not text:
        raise damaged_file(origin, "it begins with nothing but padding")
    if _JSON_ARRAY.match(text):
        return "json array"
    if _INDENTED_OBJECT.match(text):
        return "json objects"
    if not text or _JSON_LINE.search(head):
        ends_lines_with_cr = b"}\r{" in head and b"\n" not in head
        return "jsonl with CR" if ends_lines_with_cr else "jsonl"
    raise SourceError(f"{origin} is not in a format that Cuvee reads", READABLE)
