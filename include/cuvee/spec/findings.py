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
    first = next(row for row in rejected if row.reason in UNREADABLE)
    counts = f"{rows.unreadable:,} unreadable of {rows.read:,} rows"
    return f"{counts}; the first is {first.place} ({first.reason})"


def place(file: str, offset: int, line: int | None) -> str:
    return f"{file}, line {line}" if line else f"{file}, offset {offset}"


class Check(Struct, frozen=True):
    name: str
    severity: Literal["error", "warning"]
    passed: bool
    findings: list[str]
    expectation: dict[str, Any] | None = None


class QualityReport(Struct, frozen=True):
    checks: list[Check]
    metrics: dict[str, list[dict[str, Any]]]

    def findings(self, severity: str) -> list[str]:
        failed = (check for check in self.checks if check.severity == severity)
        return [finding for check in failed for finding in check.findings]
