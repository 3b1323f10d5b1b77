"""Running an agent, and mending its session and starting it again when it fails."""

import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gitstate.errors import GitStateError
from gitstate.sessions import mending, processes, signals
from gitstate.sessions.child import Child
from gitstate.sessions.manager import SessionManager
from gitstate.sessions.watching import Watch

_LONGEST_BACKOFF = 30.0
_STEADY_SECONDS = 60.0
"""An agent that has run this long starts a new count of restarts."""
_SECONDS_TO_OBEY = 30.0
"""Many agents outlive Ctrl-C or a hang-up. One that ends later than this has crashed."""


@dataclass(frozen=True)
class Policy:
    remedy: str
    max_restarts: int
    backoff: float
    interval: float
    grace: float
    stop_timeout: float


class _Ending(NamedTuple):
    status: int | None
    """As a shell gives it. None where we stopped the agent."""
    failure: str | None = None


class Supervisor:
    """Takes over the process: its signals, and the reaping of all its children."""

    def __init__(
        self, session: SessionManager, command: Sequence[str], policy: Policy, tell: mending.Tell
    ) -> None:
        self._session, self._command, self._policy, self._tell = session, command, policy, tell

    def run(self) -> int:
        """Returns the agent's last exit status."""
        processes.require_program(self._command)
        with signals.held() as inbox:
            try:
                return self._run(inbox)
            except GitStateError as error:
                self._session._record("failure", str(error))
                raise

    def _run(self, inbox: signals.Inbox) -> int:
        policy, restarts, delay = self._policy, 0, 0.0
        failure: str | None = None
        mending.mend(self._session, policy.remedy, self._tell)
        while True:
            if number := _pause(inbox, delay):
                return 128 + number
            if failure:
                mending.record_restart(self._session, failure, self._command)
            started = time.monotonic()
            status, failure = self._watch(inbox)
            if failure is None:
                self._save_at_the_end()
                return status or 0
            if time.monotonic() - started >= _STEADY_SECONDS:
                restarts = 0
            self._tell(failure)
            mending.mend(self._session, policy.remedy, self._tell)
            if restarts >= policy.max_restarts:
                return self._give_up(status, failure)
            longest = max(_LONGEST_BACKOFF, policy.backoff)
            delay = min(2 * delay, longest) if restarts else policy.backoff
            restarts += 1
            self._tell(f"restart {restarts} of {policy.max_restarts} in {delay:g} s")

    def _watch(self, inbox: signals.Inbox) -> _Ending:
        policy = self._policy
        watch = Watch(self._session, policy.grace, self._tell)
        child = Child(self._command)
        told_to_end_until, next_look = 0.0, 0.0
        while True:
            code = child.poll()
            wait = max(next_look - time.monotonic(), 0) if code is None else 0
            if received := inbox.take(wait):
                if received.number != signal.SIGCHLD and not received.from_terminal:
                    child.note_descendants()
                    child.send(received.number)
                if received.number in signals.ENDING:
                    patience = (
                        float("inf") if received.number == signal.SIGTERM else _SECONDS_TO_OBEY
                    )
                    told_to_end_until = max(told_to_end_until, time.monotonic() + patience)
                continue
            was_told_to_end = time.monotonic() < told_to_end_until
            if code is not None:
                status = code if code >= 0 else 128 - code
                if status or was_told_to_end:
                    child.stop(policy.stop_timeout)
                if was_told_to_end or status in (0, 128 + signal.SIGINT):
                    return _Ending(status)
                return _Ending(status, f"the agent {processes.describe_exit(code)}")
            child.note_descendants()
            if (damage := watch.lasting_damage()) and not was_told_to_end:
                child.stop(policy.stop_timeout)
                return _Ending(None, f"stopped the agent, as its session is broken: {damage.cause}")
            next_look = time.monotonic() + policy.interval

    def _save_at_the_end(self) -> None:
        try:
            if self._session.path.exists() and not self._session.checkpoint():
                self._session.snapshot("damaged")
                self._tell("the session is broken; the next run mends it")
        except GitStateError as error:
            mending.report_failure(self._session, error, self._tell)

    def _give_up(self, status: int | None, failure: str) -> int:
        error = GitStateError(
            f"Gave up at the limit of {self._policy.max_restarts} restarts in a row: {failure}. "
            "`gitstate events` lists each one."
        )
        if status is None:
            raise error
        mending.report_failure(self._session, error, self._tell)
        return status


def _pause(inbox: signals.Inbox, seconds: float) -> int | None:
    """Waits while no agent runs. Returns the signal that told us to end, if one did."""
    deadline = time.monotonic() + seconds
    while received := inbox.take(max(deadline - time.monotonic(), 0)):
        if received.number in signals.ENDING:
            return received.number
    return None
