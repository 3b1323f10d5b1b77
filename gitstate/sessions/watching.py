"""Snapshots of a session while its agent runs, and the moment when it counts as corrupt."""

import time

from gitstate.errors import GitStateError
from gitstate.sessions.health import Verdict
from gitstate.sessions.manager import SessionManager
from gitstate.sessions.mending import Tell, report_failure
from gitstate.sessions.processes import writer_of

# A large file is looked at less often, to leave the processor to the agent.
_REST_PER_SECOND_OF_WORK = 4


class Watch:
    def __init__(self, session: SessionManager, grace: float, tell: Tell) -> None:
        self._session, self._grace, self._tell = session, grace, tell
        self._stamp: object = self._stamp_now()
        self._next_look = 0.0
        self._broken: tuple[float, Verdict] | None = None
        self._last_failure = ""

    def lasting_damage(self) -> Verdict | None:
        """Saves the file if it has changed. Answers once it has stayed broken for too long."""
        now, stamp = time.monotonic(), self._stamp_now()
        if stamp != self._stamp:
            if now < self._next_look:
                return None
            self._look(stamp)
        if not self._broken or now - self._broken[0] < self._grace:
            return None
        verdict = self._broken[1]
        if _ends_in_mid_record(verdict) and writer_of(self._session.path):
            self._broken = (now, verdict)  # The rest may be in the writer's buffer.
            return None
        return verdict

    def _look(self, stamp: object) -> None:
        work = time.process_time()
        try:
            verdict, _ = self._session._save("snapshot", only_sound=True)
        except GitStateError as error:
            if str(error) != self._last_failure:
                report_failure(self._session, error, self._tell)
            self._last_failure = str(error)
        else:
            assert verdict
            self._stamp, self._last_failure = stamp, ""
            is_same_damage = self._broken and not _ends_in_mid_record(verdict)
            since = self._broken[0] if self._broken and is_same_damage else time.monotonic()
            self._broken = (since, verdict) if verdict.is_broken else None
        work = time.process_time() - work
        self._next_look = time.monotonic() + _REST_PER_SECOND_OF_WORK * work

    def _stamp_now(self) -> object:
        try:
            status = self._session.path.stat()
        except OSError as error:
            return error.errno
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _ends_in_mid_record(verdict: Verdict) -> bool:
    """As a buffered writer's file does, all the time that it grows."""
    return all(error.code == "truncated-line" for error in verdict.errors)
