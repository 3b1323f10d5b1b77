"""What checks and repairs return."""

from dataclasses import dataclass
from typing import Any

from gitstate.transcripts.model import Severity


def _with_location(message: str, line: int | None, index: int | None) -> str:
    if line is not None:
        return f"line {line}: {message}"
    return message if index is None else f"index {index}: {message}"


@dataclass(frozen=True, slots=True)
class Finding:
    """One root cause, at a `line` of a file (from 1) or an `index` of a list (from 0)."""

    code: str
    severity: Severity
    message: str
    line: int | None = None
    index: int | None = None
    ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _with_location(f"{self.message} [{self.code}]", self.line, self.index)


@dataclass(frozen=True, slots=True)
class HistoryReport:
    """The verdict on a history."""

    format: str | None
    findings: tuple[Finding, ...] = ()
    pending: tuple[str, ...] = ()
    """The ids of calls that may still be answered; the tool's name where a call has no id."""
    message_count: int = 0
    """How many messages would be replayed."""
    refused_at: int | None = None
    """The line or index of the first of the provider's refusals on which the session ends."""
    refused_from: int | None = None
    """The line or index of the first message that they may be about."""
    repair_needs: tuple[str, ...] = ()
    """The options that lose content and that a repair needs: `drop_thinking`, `shorten`."""
    resembles: str | None = None
    """For an unrecognised history, the format that it is close to."""

    @property
    def ok(self) -> bool:
        """True where there is no error. Warnings don't count."""
        return not self.errors

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def recognised(self) -> bool:
        return all(finding.code != "unrecognised" for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True, slots=True)
class RepairChange:
    """One thing that a repair did. Its line or index refers to the original history."""

    code: str
    message: str
    line: int | None = None
    index: int | None = None
    ids: tuple[str, ...] = ()
    removed_bytes: int = 0
    """The size of the tool output, attachment or other content that it took away."""

    def __str__(self) -> str:
        size = f" ({self.removed_bytes:,} bytes removed)" if self.removed_bytes else ""
        return _with_location(f"{self.message}{size} [{self.code}]", self.line, self.index)


@dataclass(frozen=True, slots=True)
class HistoryRepair:
    """A healthy list of messages, and the changes that were made."""

    messages: list[Any]
    changes: tuple[RepairChange, ...]
    report: HistoryReport
    """The check of the result."""
    invalidates_thinking: bool = False
    """Signed thinking remains after an edit, and the provider may refuse it."""


@dataclass(frozen=True, slots=True)
class BytesRepair:
    """A healthy file's content, and the changes that were made."""

    data: bytes
    changes: tuple[RepairChange, ...]
    report: HistoryReport
    """The check of the result."""
    invalidates_thinking: bool = False
    """Signed thinking remains after an edit, and the provider may refuse it."""


@dataclass(frozen=True, slots=True)
class SessionSummary:
    """What tells one session from another. The texts are as stored: escape them for display."""

    format: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    first_prompt: str | None = None
