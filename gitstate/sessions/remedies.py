"""Choosing between repair, recovery and reset, and applying the choice unattended."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gitstate.errors import CorruptedSessionError, GitStateError
from gitstate.sessions import hosts, packed, versions
from gitstate.sessions.manager import SessionManager, file_of
from gitstate.transcripts import HistoryReport, rollouts
from gitstate.transcripts.comparing import count_messages_only_in

Notify = Callable[[str], None]

# Trying a repair takes several times as long as the check, and with no refusal it seldom fails.
_MAX_SIZE_TRIED = 16 << 20
_MAX_REMOVALS_SHOWN = 10


def make_usable(session: SessionManager, remedy: str, notify: Notify) -> None:
    """Saves a healthy file, and applies the remedy to a broken one. Raises if it stays broken.

    The remedy is `recover`, `reset`, or `repair`, which falls back on a recovery.
    """
    file_of(session).is_unattended = True
    if not session.history_corrupted():
        try:
            session.checkpoint()
        except GitStateError as error:  # The agent can work without a snapshot.
            report_failure(session, error, notify)
    elif remedy == "reset":
        reset(session, notify)
    elif remedy != "repair" or not _repair(session, notify):
        _recover(session, notify)


def recommend(session: SessionManager, report: HistoryReport, **asked: Any) -> tuple[str, ...]:
    """The command, and its flags, that keeps the most of a file which failed its check.

    It is tried first, and is empty if none works. `asked` holds the check's options.
    """
    if packed.is_packed(session.path):
        return ()
    file = file_of(session)
    recover = ("recover", "--before-error") if report.refused_at is not None else ("recover",)
    if not report.recognised:
        may_recover = file.has_checkpoints() and not report.resembles
        return recover if may_recover and _can_recover(session, report) else ()
    if file.has_checkpoints():
        file.record_findings(report.errors, None)
        if _recovery_keeps_more(session):
            return recover
    needs: dict[str, Any] = dict.fromkeys(report.repair_needs, True)
    with suppress(GitStateError):
        if report.refused_at is not None or session.path.stat().st_size <= _MAX_SIZE_TRIED:
            session.repair(dry_run=True, **asked, **needs)
        return ("repair", *repair_flags(report.repair_needs))
    return recover if _can_recover(session, report) else ()


def repair_flags(needs: Sequence[str]) -> list[str]:
    return ["--" + need.replace("_", "-") for need in needs]


def _can_recover(session: SessionManager, report: HistoryReport) -> bool:
    with suppress(GitStateError):
        return bool(session.recover(before_error=report.refused_at is not None, dry_run=True))
    return False


def _recovery_keeps_more(session: SessionManager) -> bool:
    """Whether a checkpoint has messages that a repair would lack, as when a file is cut short."""
    with suppress(GitStateError):
        history = versions.since_reset(session.agent)
        good = next((found for found in history if found.meta.get("health") == "healthy"), None)
        if good and file_of(session).require_content().data.startswith(session.read(good)):
            return False  # The usual case, and much quicker to notify: the file has only grown.
        recovery = session.recover(before_error=True, dry_run=True)
        if recovery and recovery.checkpoint and not recovery.repair_would_keep:
            repaired = session.repair(dry_run=True).data
            return count_messages_only_in(session.read(recovery.checkpoint), repaired) > 0
    return False


def reset(session: SessionManager, notify: Notify) -> None:
    saved = session.reset()
    notify(
        f"reset the session, which is saved as @{saved.number}" if saved else "reset the session"
    )


def report_failure(session: SessionManager, error: Exception, notify: Notify) -> None:
    file_of(session).record("failure", str(error))
    notify(str(error))


def record_restart(session: SessionManager, cause: str, command: Sequence[str]) -> None:
    head = None
    with suppress(GitStateError):
        head = session.agent.head
    # Arguments may hold keys, which have no place in a log.
    file_of(session).record("restart", cause, head, program=command[0])


def _repair(session: SessionManager, notify: Notify) -> bool:
    if not session.path.exists() or _recovery_keeps_more(session):
        return False
    try:
        repair = session.repair()
    except CorruptedSessionError:
        return False
    _require_same_session(session, repair.new_session)
    if repair.saved:
        notify(f"repaired the session; the damaged file is saved as @{repair.saved.number}")
    removals = [change for change in repair.changes if change.removed_bytes]
    for change in removals[:_MAX_REMOVALS_SHOWN]:
        notify(str(change))
    if rest := removals[_MAX_REMOVALS_SHOWN:]:
        size = sum(change.removed_bytes for change in rest)
        notify(f"and {len(rest):,} more changes, which removed {size:,} bytes")
    return True


def _recover(session: SessionManager, notify: Notify) -> None:
    # If the refused request stayed, the restarted agent would only be refused again.
    recovery = session.recover(before_error=True)
    _require_same_session(session, recovery.new_session if recovery else None)
    if recovery and recovery.checkpoint:
        saved = f"; the damaged file is saved as @{recovery.saved.number}" if recovery.saved else ""
        notify(f"rolled the session back to @{recovery.checkpoint.number}{saved}")


def _require_same_session(session: SessionManager, new_session: Path | None) -> None:
    """The agent's command would go on with the old one, which is still broken."""
    if new_session:
        raise CorruptedSessionError(
            f"{session.path} can't be mended in place: {rollouts.REASON}. The mended session is "
            f"{new_session}. Give that as --session, and `codex resume {hosts.id_of(new_session)}` "
            "as the command."
        )
