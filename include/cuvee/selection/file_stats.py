"""Follows a source file by file, because a lost file may show as no more than one bad row."""

from collections import Counter
from dataclasses import dataclass, field

from cuvee.parts.examples import Example
from cuvee.sources.cuts import Part


@dataclass
class FileStats:
    """Which of a source's files have been read to their end, and which had a readable row."""

    blocks_read: Counter[str] = field(default_factory=Counter)
    readable: set[str] = field(default_factory=set)
    faults: dict[str, tuple[Part, Example]] = field(default_factory=dict)
    """The first bad row of each file that has had no good one."""

    def add(self, part: Part, is_whole: bool, has_readable: bool, bad_rows: list[Example]) -> None:
        """Count a part. `is_whole` is false if the source's cut lies within it."""
        name = part.file.name
        self.blocks_read[name] += part.count if is_whole else 0
        if has_readable:
            self.readable.add(name)
            self.faults.pop(name, None)
        elif bad_rows and name not in self.readable:
            self.faults.setdefault(name, (part, bad_rows[0]))

    def first_unreadable(self) -> tuple[Part, Example] | None:
        """A file that was read to its end, and had only unreadable rows."""
        faults = self.faults.values()
        return next((f for f in faults if self.blocks_read[f[0].file.name] == f[0].blocks), None)
