"""Results go to stdout and everything else to stderr. Users' text is never read as markup."""

import logging
import sys
from collections.abc import Iterable, Sequence

from cuvee.core.secrets import hide_secrets, printable


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def shortened(text: str, length: int = 1200) -> str:
    """Both ends of a long text, because the end is where its closing tokens are."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}\n[… {len(text) - length:,} characters …]\n{text[-length // 2 :]}"


def say_json(value: object) -> None:
    from cuvee.store.base import readable_json

    sys.stdout.buffer.write(readable_json(value))
    sys.stdout.flush()


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Columns that are never wrapped or cut. The first `left` hold words, the rest numbers."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = enumerate(zip(line, pads, strict=True))
        say("  ".join(cell + pad if i < left else pad + cell for i, (cell, pad) in cells).rstrip())


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        note(prefix + hide_secrets(record.getMessage()))


def log_to_stderr() -> None:
    logger = logging.getLogger("cuvee")
    logger.handlers, logger.propagate = [_Notes()], False
    logger.setLevel(logging.INFO)
