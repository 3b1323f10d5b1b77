"""Checks a history, and reports its faults."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gitstate.errors import CorruptedSessionError, InvalidInputError
from gitstate.transcripts import attachments, formats, refusals, shortening
from gitstate.transcripts.accounting import find_unread
from gitstate.transcripts.documents import Document, open_bytes, open_history
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import UNRECOGNISED, Fault, Kind, Replay, Role
from gitstate.transcripts.providers import is_a
from gitstate.transcripts.results import Finding, HistoryReport
from gitstate.transcripts.rules import find_faults

_FINDINGS_SHOWN = 20


def check_history(
    history: Any, *, format: str | None = None, ready: bool = False, model: str | None = None
) -> HistoryReport:
    """Checks a list of messages or of a session file's records, or a request body around one.

    A history at rest may end on unanswered calls. With `ready`, it must be fit to send now.
    `model` is the one that it will be sent to, by default the one that the history names.
    """
    return check(open_history(history), format, ready, model)


def check_bytes(
    data: bytes, *, format: str | None = None, ready: bool = False, model: str | None = None
) -> HistoryReport:
    """Checks a file's content: JSON Lines, a JSON list or a request body."""
    return check(open_bytes(data), format, ready, model)


def validate_session(
    history: Any, *, format: str | None = None, ready: bool = False, model: str | None = None
) -> bool:
    """Returns True for a healthy history, and raises `CorruptedSessionError` for any other."""
    report = check_history(history, format=format, ready=ready, model=model)
    if not report.recognised:
        raise corrupted(
            "The history can't be checked",
            report.errors,
            "Pass a list of messages in a known format.",
        )
    if not report.ok:
        advice = f"Mend it with repair_history({arguments_for(report)})."
        advice = advice if may_be_repaired(report) else "Go back to before the refusal."
        raise corrupted("The history is broken", report.errors, advice)
    return True


def may_be_repaired(report: HistoryReport) -> bool:
    is_refused = any(error.code == "provider-refused" for error in report.errors)
    return report.recognised and (bool(report.repair_needs) or not is_refused)


def arguments_for(report: HistoryReport) -> str:
    return ", ".join(f"{option}=True" for option in report.repair_needs)


def corrupted(verdict: str, errors: Sequence[Finding], advice: str) -> CorruptedSessionError:
    lines = [f"  {finding}" for finding in errors[:_FINDINGS_SHOWN]]
    if len(errors) > _FINDINGS_SHOWN:
        lines.append(f"  and {len(errors) - _FINDINGS_SHOWN} more, in this error's `findings`")
    return CorruptedSessionError("\n".join([f"{verdict}:", *lines, advice]), errors)


def check(
    document: Document, wanted: str | None, ready: bool, model: str | None = None
) -> HistoryReport:
    if not isinstance(model, str | None):
        raise InvalidInputError(f"model must be a model's name, not {type(model).__name__}.")
    if wanted is not None:
        formats.named(wanted)
    format = document.recognise(wanted)
    if format is None:
        reason = document.unreadable or f"its records are not in {wanted or 'any known'} format"
        message = f"not recognised as a conversation: {reason}"
        if wanted is None and not document.unreadable:
            message = formats.why_unchecked([entry.value for entry in document.entries]) or message
        return HistoryReport(wanted, (Finding(UNRECOGNISED, "error", message),))
    replay = document.replay(format, document.entries, model)
    faults, pending = find_faults(format, replay, ready)
    if unread := find_unread(format, replay, faults):
        line, index = location(document, unread)
        where = f"at index {index}" if line is None else f"on line {line}"
        reason = f"it resembles {format.name}, but {where} {unread.problem}"
        finding = Finding(UNRECOGNISED, "error", f"not recognised as a conversation: {reason}")
        return HistoryReport(wanted, (finding,), resembles=format.name)
    refused_at = replay.refusals[0][0].index if replay.refusals else None
    refused_from = _refused_from(format, replay, faults) if replay.refusals else None
    unexplained = refusals.unexplained(replay, faults)
    needs = _repair_needs(format, replay, faults, unexplained)
    for topic, error in unexplained.items():
        code = shortening.CODE if topic == refusals.OVERFLOW else "provider-refused"
        problem = f"the session ends on the provider's refusal of its history: {error[:300]!r}"
        faults.append(Fault(code, refused_at, problem))
    # What follows unreadable JSON is unknown, so nothing can be said about the part before it.
    faults = [fault for fault in document.faults if not fault.remedy] or document.faults + faults
    findings = (
        Finding(f.code, f.severity, f.problem, *location(document, f), f.ids)
        for f in sorted(_root_causes(faults), key=lambda fault: fault.index or 0)
    )
    count = len(replay.messages)
    return HistoryReport(
        format.name, tuple(findings), tuple(pending), count, refused_at, refused_from, needs
    )


def location(document: Document, fault: Fault) -> tuple[int | None, int | None]:
    """The fault's line and index."""
    return (fault.index, None) if document.has_lines else (None, fault.index)


def _refused_from(format: Format, replay: Replay, faults: list[Fault]) -> int:
    """Where the first thing is that the provider may have refused."""
    # Of too many attachments, it is the last ones that were too many.
    blamed = [
        fault.index
        for fault in faults
        if fault.index is not None and fault.code != attachments.TOTALS
        if refusals.could_be_refused(fault)
    ]
    blamed += [
        m.index for m in replay.messages[replay.count_accepted() :] if m.role != Role.ASSISTANT
    ]
    for topic, error in refusals.unexplained(replay, faults).items():
        turn = refusals.named_turn(replay, error)
        if not turn and topic in refusals.ABOUT_THINKING:
            turn = [m for m in replay.messages if any(map(format.is_thinking, m.parts))]
        blamed += [message.index for message in turn]
    return min([*blamed, replay.refusals[0][0].index])


def _repair_needs(
    format: Format, replay: Replay, faults: list[Fault], refused: Collection[str]
) -> tuple[str, ...]:
    shortens = refusals.OVERFLOW in refused or refusals.SIZE in refused
    drops = any(topic in refused for topic in refusals.ABOUT_THINKING)
    if is_a(replay.model, "binds-thinking"):
        edits = [-1] * shortens + [f.index or 0 for f in faults if refusals.could_be_refused(f)]
        first = min(edits, default=math.inf)
        later = (part for m in replay.messages if m.index >= first for part in m.parts)
        drops = drops or any(part.kind is Kind.SIGNED for part in later)
    return ("drop_thinking",) * drops + ("shorten",) * shortens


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
