"""Saves a session while its agent runs, and notices when it stays broken."""

import time

from gitstate.errors import GitStateError
from gitstate.sessions.health import Verdict
from gitstate.sessions.manager import SessionManager, file_of
from gitstate.sessions.processes import writer_of
from gitstate.sessions.remedies import Notify, report_failure

# A large file is checked less often, to leave the processor to the agent.
_REST_PER_SECOND_OF_WORK = 4


class Watch:
    def __init__(self, session: SessionManager, grace: float, notify: Notify) -> None:
        self._session, self._grace, self._notify = session, grace, notify
        self._last_stat: object = self._stat()
        self._next_check = 0.0
        self._broken: tuple[float, Verdict] | None = None
        self._last_failure = ""

    def lasting_damage(self) -> Verdict | None:
        """Saves the file if it has changed. Returns a verdict once it has been broken too long."""
        now, stat = time.monotonic(), self._stat()
        if stat != self._last_stat:
            if now < self._next_check:
                return None
            self._check(stat)
        if not self._broken or now - self._broken[0] < self._grace:
            return None
        verdict = self._broken[1]
        if _ends_in_mid_record(verdict) and writer_of(self._session.path):
            self._broken = (now, verdict)  # The rest may be in the writer's buffer.
            return None
        return verdict

    def _check(self, stat: object) -> None:
        work = time.process_time()
        try:
            verdict, _ = file_of(self._session).save("snapshot", unless_broken=True)
        except GitStateError as error:
            if str(error) != self._last_failure:
                report_failure(self._session, error, self._notify)
            self._last_failure = str(error)
        else:
            self._last_stat, self._last_failure = stat, ""
            is_same_damage = self._broken and not _ends_in_mid_record(verdict)
            since = self._broken[0] if self._broken and is_same_damage else time.monotonic()
            self._broken = (since, verdict) if verdict.is_broken else None
        work = time.process_time() - work
        self._next_check = time.monotonic() + _REST_PER_SECOND_OF_WORK * work

    def _stat(self) -> object:
        try:
            status = self._session.path.stat()
        except OSError as error:
            return error.errno
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _ends_in_mid_record(verdict: Verdict) -> bool:
    """Whether the only fault is a partial last line, which is normal for a buffered writer."""
    return all(error.code == "truncated-line" for error in verdict.errors)
