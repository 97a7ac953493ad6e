"""Converts plain text, as editors save it, into JSONL."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cuvee.sources.readers.jsonl import ERROR, carried_record
from cuvee.sources.readers.lines import PADDING, ByteStream, Lines
from cuvee.sources.readers.options import ReadOptions
from cuvee.spec.reasons import Dropped


def text_records(stream: ByteStream, options: ReadOptions) -> Iterator[bytes]:
    """A record for each line, paragraph or file, as `text_documents` says."""
    lines = Lines(stream(), options.longest)
    unit = options.text_documents
    document: _Document | None = None
    line_start = 0
    for line in lines:
        text = None if line is None else line.rstrip("\r\n").strip(PADDING)
        is_blank = text is not None and not text.strip()
        if document is None and not is_blank:
            document = _Document(options, offset=line_start, first_line=lines.number)
        if document is not None:
            if not is_blank or unit == "file":
                document.add(text)
            if unit == "line" or (unit == "paragraph" and is_blank):
                yield document.record()
                document = None
        line_start = lines.offset
    if document is not None:
        yield document.record()


@dataclass(slots=True)
class _Document:
    """The lines of one document. Past `max_record_size` they are counted, and no longer held."""

    options: ReadOptions
    offset: int
    first_line: int
    lines: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, line: str | None) -> None:
        """None stands for a line that is too long by itself."""
        if line is None:
            self.size += self.options.longest + 1
            return
        self.size += len(line)
        if self.lines:
            self.size += len("\n")
        if self.size <= self.options.longest:
            self.lines.append(line)

    def record(self) -> bytes:
        if self.size > self.options.longest:
            values = {ERROR: Dropped.RECORD_TOO_LARGE.value}
        else:
            values = {self.options.columns[0]: "\n".join(self.lines).rstrip("\n")}
        return carried_record(self.offset, self.first_line, values)
