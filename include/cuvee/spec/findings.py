"""What a build found: examples of the rows that it dropped, and the results of its checks."""

from typing import Any, Literal

from msgspec import Struct

from cuvee.spec.manifest import Rows
from cuvee.spec.reasons import UNREADABLE


class Rejected(Struct, frozen=True):
    """An example of a dropped row."""

    reason: str
    file: str
    offset: int
    line: int | None
    detail: str
    excerpt: str

    @property
    def place(self) -> str:
        return place(self.file, self.offset, self.line)


def unreadable_remark(rows: Rows, rejected: list[Rejected]) -> str:
    """Say how many of a source's rows could not be read, and where the first one is."""
    first = next(row for row in rejected if row.reason in UNREADABLE)
    counts = f"{rows.unreadable:,} unreadable of {rows.read:,} rows"
    return f"{counts}; the first is {first.place} ({first.reason})"


def place(file: str, offset: int, line: int | None) -> str:
    """Name a row for people: by its line if that is known, or else by its offset."""
    return f"{file}, line {line}" if line else f"{file}, offset {offset}"


class Check(Struct, frozen=True):
    """The result of one check of a release. Only a failed `error` stops it being published."""

    name: str
    severity: Literal["error", "warning"]
    passed: bool
    findings: list[str]
    expectation: dict[str, Any] | None = None


class QualityReport(Struct, frozen=True):
    """A release's `quality.json`: every check, and the tables of metrics that they judged."""

    checks: list[Check]
    metrics: dict[str, list[dict[str, Any]]]

    def findings(self, severity: str) -> list[str]:
        """List what the checks of one severity found."""
        chosen = (check for check in self.checks if check.severity == severity)
        return [finding for check in chosen for finding in check.findings]
