"""Results go to stdout and everything else to stderr. Users' text is never read as markup."""

import logging
import sys
from collections.abc import Iterable, Sequence

from cuvee.core.secrets import hide_secrets, printable


def say(text: str = "") -> None:
    """Print a line of a command's result, with control characters made harmless."""
    print(printable(text), flush=True)


def note(text: str) -> None:
    """Print a line about the work, to stderr, where it cannot mix with the result."""
    print(printable(text), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    """Print each warning to stderr."""
    for warning in warnings:
        note(f"warning: {warning}")


def shortened(text: str, length: int = 1200) -> str:
    """Both ends of a long text, because the end is where its closing tokens are."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}\n[… {len(text) - length:,} characters …]\n{text[-length // 2 :]}"


def say_json(value: object) -> None:
    """Print a command's result as JSON, in UTF-8 whatever the terminal's encoding."""
    from cuvee.store.base import readable_json

    sys.stdout.buffer.write(readable_json(value))
    sys.stdout.flush()


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Print columns that are never wrapped or cut. The first `left` hold words, others numbers."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for column, cell in enumerate(line):
            padding = " " * (widths[column] - cell_len(cell))
            cells.append(cell + padding if column < left else padding + cell)
        say("  ".join(cells).rstrip())


class _StderrHandler(logging.Handler):
    """Prints log records as a command's own notes and warnings, without secrets."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        note(prefix + hide_secrets(record.getMessage()))


def log_to_stderr() -> None:
    """Show Cuvee's log for the rest of the process. Only a program's main function calls this."""
    logger = logging.getLogger("cuvee")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
