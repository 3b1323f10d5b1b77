"""Apply each fault's fix, a stage at a time, until the history is healthy."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import refusals, rollouts, shortening
from gitstate.transcripts.checking import check, corrupted, location
from gitstate.transcripts.documents import Document, open_bytes, open_history
from gitstate.transcripts.model import Entry, Fault, Kind, Part, Replay, Role, Stage
from gitstate.transcripts.results import BytesRepair, HistoryRepair, HistoryReport, RepairChange
from gitstate.transcripts.rules import find_faults
from gitstate.transcripts.values import fields, size_of

# One fix can uncover another, but no chain of them is this long. The bound keeps a repair linear.
_MAX_ROUNDS = 32
_LOSSES = {"drop_thinking": "its thinking dropped", "shorten": "its largest results shortened"}


class _Options(NamedTuple):
    format: str | None
    ready: bool
    model: str | None
    drop_thinking: bool
    shorten: bool

    def check(self, document: Document) -> HistoryReport:
        return check(document, self.format, self.ready, self.model)


def repair_history(
    history: Any,
    *,
    format: str | None = None,
    ready: bool = False,
    drop_thinking: bool = False,
    model: str | None = None,
    shorten: bool = False,
) -> HistoryRepair:
    """Makes the smallest change that leaves a history healthy. The argument is never changed.

    `ready` also answers pending calls. `drop_thinking` removes the signed thinking that the edits
    may have invalidated, or that the provider refused. `shorten` cuts the largest tool results of a
    history that overflows. Where errors are not stored, a history that ends unanswered is taken
    to have been refused. Raises `CorruptedSessionError` where no repair is known.
    """
    options = _Options(format, ready, model, drop_thinking, shorten)
    document = open_history(history)
    messages = [entry.value for entry in document.entries]
    # A replay repairs parent links in place, so a check needs entries of its own.
    report = options.check(document.with_values(messages))
    if report.ok and not (shorten or drop_thinking):
        return HistoryRepair(messages, (), report)
    repair = _Repair(document, report, "", options)
    if report.ok and not repair.fixed:
        return HistoryRepair(messages, (), report)
    messages = [entry.value for entry in repair.entries]
    report = _verified(options.check(document.with_values(messages)), options)
    return HistoryRepair(messages, repair.changes(), report, repair.invalidates_thinking)


def repair_bytes(
    data: bytes,
    *,
    format: str | None = None,
    ready: bool = False,
    drop_thinking: bool = False,
    model: str | None = None,
    shorten: bool = False,
    file_name: str | None = None,
    earlier: Iterable[bytes] = (),
) -> BytesRepair:
    """As `repair_history`, for a file's content. Untouched records stay byte for byte.

    A lost header is taken from the first of the file's `earlier` versions that has it, and is
    otherwise rebuilt with the session id in `file_name`.
    """
    options = _Options(format, ready, model, drop_thinking, shorten)
    report = options.check(open_bytes(data))
    if report.ok and not (shorten or drop_thinking):
        return BytesRepair(bytes(data), (), report)
    document = open_bytes(data, exact=True)
    repair = _Repair(document, report, file_name or "", options)
    if report.ok and not repair.fixed:
        return BytesRepair(bytes(data), (), report)
    repair.restore_header(earlier)
    if document.has_lines and not repair.entries:
        raise _beyond_repair(report, "A repair would leave nothing of it.")
    repaired = rollouts.in_place(bytes(data), repair.entries) or document.write(repair.entries)
    report = _verified(options.check(open_bytes(repaired)), options)
    return rollouts.unmoved(
        bytes(data), BytesRepair(repaired, repair.changes(), report, repair.invalidates_thinking)
    )


def _verified(report: HistoryReport, options: _Options) -> HistoryReport:
    if not report.ok:
        untried = tuple(need for need in report.repair_needs if not getattr(options, need))
        raise _beyond_repair(replace(report, repair_needs=untried))
    return report


def _beyond_repair(report: HistoryReport, reason: str = "") -> CorruptedSessionError:
    advice = "Go back to an earlier version."
    if report.resembles:
        advice = "Another program may have written it, and it may be healthy for that program."
    elif not report.recognised and report.format:
        advice = "Check the format that you named, or name none."
    elif not report.recognised:
        advice = "Only a conversation that can be checked is repaired."
    elif report.refused_at is not None:
        advice = "Go back to a version from before the refusal."
        if needs := " and ".join(_LOSSES[need] for need in report.repair_needs):
            advice = f"Repair it with {needs}, or go back to before the refusal."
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
        options: _Options,
    ) -> None:
        format = document.recognise(report.format) if report.recognised else None
        if format is None or not all(fault.remedy for fault in document.faults):
            raise _beyond_repair(report)
        self.format, self.document = format, document
        self.file_name, self.options = file_name, options
        self.entries = document.entries
        self.fixed = list(document.faults)
        self.causes: list[Fault] = []  # those of them that the provider may have seen

        replay = self._replay()
        sent_before = [part.block for message in replay.messages for part in message.parts]
        replay = self._apply_fixes(replay)
        if options.shorten and self._is_stuck(replay, refusals.OVERFLOW, refusals.SIZE):
            replay = self._apply(replay, shortening.cuts(format, replay))
        stale = self._stale_thinking(replay, sent_before)
        # A list always ends on a request, so only for a host is that a sign of a refusal.
        may_drop_all = options.drop_thinking and format.is_session_file
        if may_drop_all and self._is_stuck(replay, *refusals.ABOUT_THINKING):
            stale = [p for m in replay.messages for p in m.parts if format.is_thinking(p)]
        if options.drop_thinking and stale:
            replay, stale = self._apply_fixes(self._apply(replay, self._drops(replay, stale))), []
        if replay.refusals and not refusals.unexplained(replay, ()):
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

    def _record(self, faults: list[Fault]) -> None:
        self.fixed += faults
        self.causes += filter(refusals.could_be_refused, faults)

    def _is_stuck(self, replay: Replay, *topics: str) -> bool:
        """Whether it was refused on such a topic, or may have been where errors are not stored."""
        if replay.refusals or self.format.stores_errors:
            return not refusals.unexplained(replay, ()).keys().isdisjoint(topics)
        return bool(replay.messages) and replay.messages[-1].role != Role.ASSISTANT

    def _drops(self, replay: Replay, thinking: list[Part]) -> list[Fault]:
        chosen, drops = set(thinking), []
        for position, message in enumerate(replay.messages):
            for part in filter(chosen.__contains__, message.parts):
                what = "reasoning item" if part.kind is Kind.REASONING else "signed thinking block"
                fix = partial(self.format.drop_thinking, replay, position, part)
                drop = Fault(
                    "stale-thinking", message.index, "", f"removed a {what}", Stage.CONTENT
                )
                drop.fix, drop.removes = fix, part.block
                drops.append(drop)
        return drops

    def _replay(self) -> Replay:
        replay = self.document.replay(self.format, self.entries, self.options.model, self.file_name)
        self.entries = replay.entries
        self._record([fault for fault in replay.faults if fault.remedy])
        replay.mended = tuple(self.causes)
        return replay

    def _apply_fixes(self, replay: Replay) -> Replay:
        for _ in range(_MAX_ROUNDS):
            faults, _pending = find_faults(self.format, replay, self.options.ready)
            stage = min((fault.stage for fault in faults if fault.fix), default=None)
            if stage is None:
                break
            replay = self._apply(replay, [f for f in faults if f.fix and f.stage is stage])
        return replay

    def _apply(self, replay: Replay, faults: list[Fault]) -> Replay:
        for fault in faults:
            assert fault.fix
            fault.fix()
        self._record(faults)
        self.entries = self.format.commit(replay)
        return self._replay()

    def _stale_thinking(self, replay: Replay, before: list[Any]) -> list[Part]:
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
                    stale.append(part)
        return stale

    def _clear_refusals(self, replay: Replay) -> None:
        """Removes the stored refusals, which were about the history before its repair."""
        faults = []
        for message, _ in replay.refusals:
            replay.messages.append(message)
            remedy, fix = (
                "removed the notice of the refusal",
                partial(self.format.clear_notice, message),
            )
            faults.append(Fault("provider-refused", message.index, "", remedy, fix=fix))
        self._apply_fixes(self._apply(replay, faults))
