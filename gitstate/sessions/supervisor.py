"""Running an agent, and repairing its session and restarting it when it fails."""

import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gitstate.errors import GitStateError
from gitstate.sessions import child, processes, remedies, signals
from gitstate.sessions.manager import SessionManager, file_of
from gitstate.sessions.watching import Watch

assert sys.platform != "win32"

_MAX_BACKOFF_SECONDS = 30.0
_STEADY_SECONDS = 60.0
"""An agent that has run this long starts a new count of restarts."""
_SIGNAL_GRACE_SECONDS = 30.0
"""An exit this soon after Ctrl-C or a hang-up is taken as intended, and a later one as a crash."""


@dataclass(frozen=True)
class Policy:
    remedy: str
    max_restarts: int
    backoff: float
    interval: float
    grace: float
    stop_timeout: float


class _Exit(NamedTuple):
    status: int | None
    """As a shell gives it. None where we stopped the agent."""
    failure: str | None = None


class Supervisor:
    """Takes over the process: its signals, and the reaping of all its children."""

    def __init__(
        self,
        session: SessionManager,
        command: Sequence[str],
        policy: Policy,
        notify: remedies.Notify,
    ) -> None:
        self._session, self._command, self._policy, self._notify = session, command, policy, notify

    def run(self) -> int:
        """Returns the agent's last exit status."""
        processes.require_program(self._command)
        with signals.blocked() as inbox:
            try:
                return self._run(inbox)
            except GitStateError as error:
                file_of(self._session).record("failure", str(error))
                raise

    def _run(self, inbox: signals.Inbox) -> int:
        policy, restarts, delay = self._policy, 0, 0.0
        failure: str | None = None
        remedies.make_usable(self._session, policy.remedy, self._notify)
        while True:
            if number := _pause(inbox, delay):
                return 128 + number
            if failure:
                remedies.record_restart(self._session, failure, self._command)
            started = time.monotonic()
            status, failure = self._watch(inbox)
            if failure is None:
                self._save_at_the_end()
                return status or 0
            if time.monotonic() - started >= _STEADY_SECONDS:
                restarts = 0
            self._notify(failure)
            remedies.make_usable(self._session, policy.remedy, self._notify)
            if restarts >= policy.max_restarts:
                return self._give_up(status, failure)
            max_delay = max(_MAX_BACKOFF_SECONDS, policy.backoff)
            delay = min(2 * delay, max_delay) if restarts else policy.backoff
            restarts += 1
            self._notify(f"restart {restarts} of {policy.max_restarts} in {delay:g} s")

    def _watch(self, inbox: signals.Inbox) -> _Exit:
        policy = self._policy
        watch = Watch(self._session, policy.grace, self._notify)
        process = child.Child(self._command)
        stop_expected_until, next_poll = 0.0, 0.0
        while True:
            code = process.poll()
            wait = max(next_poll - time.monotonic(), 0) if code is None else 0
            if received := inbox.take(wait):
                if received.number != signal.SIGCHLD and not received.from_terminal:
                    process.note_descendants()
                    process.send(received.number)
                if received.number in signals.ENDING:
                    timeout = (
                        float("inf") if received.number == signal.SIGTERM else _SIGNAL_GRACE_SECONDS
                    )
                    stop_expected_until = max(stop_expected_until, time.monotonic() + timeout)
                continue
            is_stop_expected = time.monotonic() < stop_expected_until
            if code is not None:
                status = processes.shell_status(code)
                if status or is_stop_expected:
                    process.stop(policy.stop_timeout)
                if is_stop_expected or status in (0, 128 + signal.SIGINT):
                    return _Exit(status)
                return _Exit(status, f"the agent {processes.describe_exit(code)}")
            process.note_descendants()
            if (damage := watch.lasting_damage()) and not is_stop_expected:
                process.stop(policy.stop_timeout)
                return _Exit(None, f"stopped the agent, as its session is broken: {damage.cause}")
            next_poll = time.monotonic() + policy.interval

    def _save_at_the_end(self) -> None:
        try:
            if self._session.path.exists() and not self._session.checkpoint():
                self._session.snapshot("damaged")
                self._notify("the session is broken; the next run mends it")
        except GitStateError as error:
            remedies.report_failure(self._session, error, self._notify)

    def _give_up(self, status: int | None, failure: str) -> int:
        error = GitStateError(
            f"Gave up at the limit of {self._policy.max_restarts} restarts in a row: {failure}. "
            "`gitstate events` lists each one."
        )
        if status is None:
            raise error
        remedies.report_failure(self._session, error, self._notify)
        return status


def _pause(inbox: signals.Inbox, seconds: float) -> int | None:
    """Waits while no agent runs. Returns the signal that told us to end, if one did."""
    deadline = time.monotonic() + seconds
    while received := inbox.take(max(deadline - time.monotonic(), 0)):
        if received.number in signals.ENDING:
            return received.number
    return None
