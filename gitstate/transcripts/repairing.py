"""Apply each fault's fix, a stage at a time, until the history is healthy."""

import re
from collections.abc import Iterable
from typing import Any

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import rollouts
from gitstate.transcripts.checking import check, corrupted, explains_refusal, location
from gitstate.transcripts.documents import Document, open_bytes, open_history
from gitstate.transcripts.model import Entry, Fault, Kind, Message, Part, Replay
from gitstate.transcripts.results import BytesRepair, HistoryRepair, HistoryReport, RepairChange
from gitstate.transcripts.rules import find_faults
from gitstate.transcripts.values import fields, size_of

# One fix can uncover another, but no chain of them is this long. The bound keeps a repair linear.
_MAX_ROUNDS = 24
_ABOUT_THINKING = re.compile(r"thinking|signature", re.IGNORECASE)


def repair_history(
    history: Any, *, format: str | None = None, ready: bool = False, drop_thinking: bool = False
) -> HistoryRepair:
    """Makes the smallest change that leaves a history healthy. The argument is never changed.

    `ready` also answers pending calls. `drop_thinking` removes the signed thinking that the edits
    may have invalidated. Raises `CorruptedSessionError` where no repair is known.
    """
    document = open_history(history)
    messages = [entry.value for entry in document.entries]
    # A replay repairs parent links in place, so a check needs entries of its own.
    report = check(document.with_values(messages), format, ready)
    if report.ok:
        return HistoryRepair(messages, (), report)
    repair = _Repair(document, report, "", ready, drop_thinking)
    messages = [entry.value for entry in repair.entries]
    report = _verified(check(document.with_values(messages), format, ready))
    return HistoryRepair(messages, repair.changes(), report, repair.invalidates_thinking)


def repair_bytes(
    data: bytes,
    *,
    format: str | None = None,
    ready: bool = False,
    drop_thinking: bool = False,
    file_name: str | None = None,
    earlier: Iterable[bytes] = (),
) -> BytesRepair:
    """As `repair_history`, for a file's content. Untouched records stay byte for byte.

    A lost header is taken from the first of the file's `earlier` versions that has it, and is
    otherwise rebuilt with the session id in `file_name`.
    """
    report = check(open_bytes(data), format, ready)
    if report.ok:
        return BytesRepair(bytes(data), (), report)
    document = open_bytes(data, exact=True)
    repair = _Repair(document, report, file_name or "", ready, drop_thinking)
    repair.restore_header(earlier)
    if document.has_lines and not repair.entries:
        raise _beyond_repair(report, "A repair would leave nothing of it.")
    repaired = rollouts.in_place(bytes(data), repair.entries) or document.write(repair.entries)
    report = _verified(check(open_bytes(repaired), format, ready))
    return rollouts.unmoved(
        bytes(data), BytesRepair(repaired, repair.changes(), report, repair.invalidates_thinking)
    )


def _verified(report: HistoryReport) -> HistoryReport:
    if not report.ok:
        raise _beyond_repair(report)
    return report


def _beyond_repair(report: HistoryReport, reason: str = "") -> CorruptedSessionError:
    advice = "Go back to an earlier version."
    if report.resembles:
        advice = "Another program may have written it, and it may be healthy for that program."
    elif not report.recognised:
        advice = "Check that it is a conversation, and name its format if it is."
    elif report.refused_at is not None:
        advice = "Go back to a version from before the refusal."
        if any(_ABOUT_THINKING.search(finding.message) for finding in report.errors):
            advice = "Repair it with its thinking dropped, or go back to before the refusal."
    verdict = "The history can't be repaired, and was left as it is"
    return corrupted(verdict, report.errors, f"{reason} {advice}".strip())


def _removed_bytes(fault: Fault) -> int:
    return fault.removes if type(fault.removes) is int else size_of(fault.removes or "")


class _Repair:
    def __init__(
        self,
        document: Document,
        report: HistoryReport,
        file_name: str,
        ready: bool,
        drop_thinking: bool,
    ) -> None:
        format = document.recognise(report.format) if report.recognised else None
        if format is None or not all(fault.remedy for fault in document.faults):
            raise _beyond_repair(report)
        self.format, self.document = format, document
        self.file_name, self.ready = file_name, ready
        self.entries = document.entries
        self.fixed = list(document.faults)

        replay = self._replay()
        sent_before = [part.block for message in replay.messages for part in message.parts]
        replay = self._apply_fixes(replay)
        stale = self._stale_thinking(replay, sent_before)
        explained = any(map(explains_refusal, self.fixed[len(document.faults) :]))
        if drop_thinking and any(_ABOUT_THINKING.search(error) for _, error in replay.refusals):
            stale = [(m, p) for m in replay.messages for p in m.parts if p.kind is Kind.SIGNED]
            explained = explained or bool(stale)
        if drop_thinking and stale:
            for message, part in stale:
                message.drop(part)
                self._note("stale-thinking", message, "removed a signed thinking block")
            replay, stale = self._apply_fixes(self._commit(replay)), []
        if explained and replay.refusals:
            self._clear_refusals(replay)
        self.invalidates_thinking = bool(stale)

    def changes(self) -> tuple[RepairChange, ...]:
        return tuple(
            RepairChange(f.code, f.remedy, *location(self.document, f), f.ids, _removed_bytes(f))
            for f in sorted(self.fixed, key=lambda fault: fault.index or 0)
        )

    def restore_header(self, earlier: Iterable[bytes]) -> None:
        """Replaces a made-up header with the real one, if an earlier version has it."""
        lost = next((fault for fault in self.fixed if fault.code == "missing-header"), None)
        if lost is None or self.entries[0].source or not self.document.has_lines:
            return
        present = {entry.source for entry in self.entries if entry.source}
        for version in earlier:
            entries = open_bytes(version, exact=True).entries
            header = next((e for e in entries if self.format.is_header(fields(e.value))), None)
            # The path may once have held another conversation.
            if header and any(entry.source in present for entry in entries):
                self.entries[0] = Entry(header.value, 0, header.source)
                lost.remedy = "restored the header from an earlier version"
                return

    def _note(self, code: str, message: Message, remedy: str) -> None:
        self.fixed.append(Fault(code, message.index, "", remedy))

    def _replay(self) -> Replay:
        replay = self.format.replay(self.entries, self.file_name)
        replay.continued |= self.document.continued
        self.entries = replay.entries
        self.fixed += [fault for fault in replay.faults if fault.remedy]
        return replay

    def _commit(self, replay: Replay) -> Replay:
        self.entries = self.format.commit(replay)
        return self._replay()

    def _apply_fixes(self, replay: Replay) -> Replay:
        for _ in range(_MAX_ROUNDS):
            faults, _pending = find_faults(self.format, replay, self.ready)
            stage = min((fault.stage for fault in faults if fault.fix), default=None)
            if stage is None:
                break
            for fault in faults:
                if fault.fix and fault.stage is stage:
                    fault.fix()
                    self.fixed.append(fault)
            replay = self._commit(replay)
        return replay

    def _stale_thinking(self, replay: Replay, before: list[Any]) -> list[tuple[Message, Part]]:
        """The signed blocks that no longer have the same history before them."""
        losses = [fault.index or 0 for fault in self.fixed if fault.code == "broken-parent"]
        first_loss = min(losses, default=None)
        old = iter(before)
        differs = False
        stale = []
        for message in replay.messages:
            differs = differs or (first_loss is not None and message.index >= first_loss)
            for part in message.parts:
                block = next(old, None)
                differs = differs or not (part.block is block or part.block == block)
                if differs and part.kind is Kind.SIGNED:
                    stale.append((message, part))
        return stale

    def _clear_refusals(self, replay: Replay) -> None:
        """Removes the stored refusals, which were about the history before its repair."""
        for message, _ in replay.refusals:
            message.drop()
            replay.messages.append(message)
            self._note("provider-refused", message, "removed the notice of the refusal")
        self._apply_fixes(self._commit(replay))
