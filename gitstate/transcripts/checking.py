"""Checks a history, and reports its faults."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import formats
from gitstate.transcripts.accounting import find_unread
from gitstate.transcripts.documents import Document, open_bytes, open_history
from gitstate.transcripts.model import UNRECOGNISED, Fault, Stage
from gitstate.transcripts.results import Finding, HistoryReport
from gitstate.transcripts.rules import find_faults

_FINDINGS_SHOWN = 20


def check_history(history: Any, *, format: str | None = None, ready: bool = False) -> HistoryReport:
    """Checks a list of messages or of a session file's records, or a request body around one.

    A history at rest may end on unanswered calls. With `ready`, it must be fit to send now.
    """
    return check(open_history(history), format, ready)


def check_bytes(data: bytes, *, format: str | None = None, ready: bool = False) -> HistoryReport:
    """Checks a file's content: JSON Lines, a JSON list or a request body."""
    return check(open_bytes(data), format, ready)


def validate_session(history: Any, *, format: str | None = None, ready: bool = False) -> bool:
    """Returns True for a healthy history, and raises `CorruptedSessionError` for any other."""
    report = check_history(history, format=format, ready=ready)
    if not report.recognised:
        raise corrupted("The history can't be checked", report.errors, "Pass a list of messages.")
    if not report.ok:
        raise corrupted("The history is broken", report.errors, "Mend it with repair_history().")
    return True


def corrupted(verdict: str, errors: Sequence[Finding], advice: str) -> CorruptedSessionError:
    lines = [f"  {finding}" for finding in errors[:_FINDINGS_SHOWN]]
    if len(errors) > _FINDINGS_SHOWN:
        lines.append(f"  and {len(errors) - _FINDINGS_SHOWN} more, in this error's `findings`")
    return CorruptedSessionError("\n".join([f"{verdict}:", *lines, advice]), errors)


def check(document: Document, wanted: str | None, ready: bool) -> HistoryReport:
    if wanted is not None:
        formats.named(wanted)
    format = document.recognise(wanted)
    if format is None:
        reason = document.unreadable or f"its records are not in {wanted or 'any known'} format"
        message = f"not recognised as a conversation: {reason}"
        if wanted is None and not document.unreadable:
            message = formats.why_unchecked([entry.value for entry in document.entries]) or message
        return HistoryReport(wanted, (Finding(UNRECOGNISED, "error", message),))
    replay = format.replay(document.entries, "")
    replay.continued |= document.continued
    faults, pending = find_faults(format, replay, ready)
    if unread := find_unread(format, replay, faults):
        line, index = location(document, unread)
        where = f"at index {index}" if line is None else f"on line {line}"
        reason = f"it resembles {format.name}, but {where} {unread.problem}"
        finding = Finding(UNRECOGNISED, "error", f"not recognised as a conversation: {reason}")
        return HistoryReport(wanted, (finding,), resembles=format.name)
    refused_at = replay.refusals[0][0].index if replay.refusals else None
    if replay.refusals and not any(map(explains_refusal, faults)):
        error = replay.refusals[0][1][:300]
        problem = f"the session ends on the provider's refusal of its history: {error!r}"
        faults.append(Fault("provider-refused", refused_at, problem))
    # What follows unreadable JSON is unknown, so nothing can be said about the part before it.
    faults = [fault for fault in document.faults if not fault.remedy] or document.faults + faults
    findings = (
        Finding(f.code, f.severity, f.problem, *location(document, f), f.ids)
        for f in sorted(_root_causes(faults), key=lambda fault: fault.index or 0)
    )
    count = len(replay.messages)
    return HistoryReport(format.name, tuple(findings), tuple(pending), count, refused_at)


def location(document: Document, fault: Fault) -> tuple[int | None, int | None]:
    """The fault's line and index."""
    return (fault.index, None) if document.has_lines else (None, fault.index)


def explains_refusal(fault: Fault) -> bool:
    """Whether the fault could be why the provider refused the history."""
    is_about_messages = fault.stage > Stage.RECORDS or fault.loses_record
    return fault.severity == "error" and is_about_messages


def _root_causes(faults: list[Fault]) -> Iterator[Fault]:
    """Leaves out the faults that only follow from a lost record."""
    lost = sorted(fault.index or 0 for fault in faults if fault.loses_record)
    unreadable = sorted(f.index or 0 for f in faults if f.loses_record and f.loss_range is None)
    for fault in faults:
        if fault.loss_range and lost:
            indexes = unreadable if fault.loses_record else lost
            at = bisect_left(indexes, fault.loss_range[0] + 1)
            if at < len(indexes) and indexes[at] <= fault.loss_range[1]:
                continue
        yield fault
