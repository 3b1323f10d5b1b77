"""Making a session fit for its agent to start on, with nobody there to ask."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from gitstate.errors import CorruptedSessionError, GitStateError
from gitstate.sessions import versions
from gitstate.sessions.manager import SessionManager
from gitstate.transcripts.comparing import count_messages_only_in

Tell = Callable[[str], None]


def mend(session: SessionManager, remedy: str, tell: Tell) -> None:
    """Saves a sound file, and applies the remedy to a broken one. Raises if it stays broken.

    The remedy is `recover`, `reset`, or `repair`, which falls back on a recovery.
    """
    if not session.history_corrupted():
        try:
            session.checkpoint()
        except GitStateError as error:  # The agent can work without a snapshot.
            report_failure(session, error, tell)
    elif remedy == "reset":
        reset(session, tell)
    elif remedy != "repair" or not _repair(session, tell):
        _recover(session, tell)


def recovery_keeps_more(session: SessionManager) -> bool:
    """A file that was cut short can be repaired, but only a checkpoint has the rest of it."""
    with suppress(GitStateError):
        line = versions.since_reset(session.agent)
        good = next((found for found in line if found.meta.get("health") == "healthy"), None)
        if good and session._require_content().data.startswith(session.read(good)):
            return False  # The usual case, and much quicker to tell: the file has only grown.
        recovery = session.recover(before_error=True, dry_run=True)
        if recovery and recovery.checkpoint and not recovery.repair_would_keep:
            repaired = session.repair(dry_run=True).data
            return count_messages_only_in(session.read(recovery.checkpoint), repaired) > 0
    return False


def reset(session: SessionManager, tell: Tell) -> None:
    saved = session.reset()
    tell(f"reset the session, which is saved as @{saved.number}" if saved else "reset the session")


def report_failure(session: SessionManager, error: Exception, tell: Tell) -> None:
    session._record("failure", str(error))
    tell(str(error))


def record_restart(session: SessionManager, cause: str, command: Sequence[str]) -> None:
    head = None
    with suppress(GitStateError):
        head = session.agent.head
    # Arguments may hold keys, which have no place in a log.
    session._record("restart", cause, head, program=command[0])


def _repair(session: SessionManager, tell: Tell) -> bool:
    if not session.path.exists() or recovery_keeps_more(session):
        return False
    try:
        repair = session.repair()
    except CorruptedSessionError:
        return False
    if repair.saved:
        tell(f"repaired the session; the damaged file is saved as @{repair.saved.number}")
    return True


def _recover(session: SessionManager, tell: Tell) -> None:
    # An agent that is started on a request that was refused will only be refused again.
    recovery = session.recover(before_error=True)
    if recovery and recovery.checkpoint:
        saved = f"; the damaged file is saved as @{recovery.saved.number}" if recovery.saved else ""
        tell(f"rolled the session back to @{recovery.checkpoint.number}{saved}")
