"""The supervised command, and the processes that it starts."""

import os
import signal
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress

import psutil

from gitstate.sessions import processes, signals

assert sys.platform != "win32"


class Child:
    """Runs in our process group, so that the terminal and job control treat the two as one."""

    def __init__(self, command: Sequence[str]) -> None:
        self._terminal = termios.tcgetattr(0) if signals.is_in_foreground() else None
        try:
            self._pid = os.posix_spawnp(
                command[0],
                list(command),
                os.environ,
                setsigmask=(),
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these for itself.
            )
        except OSError as error:
            raise processes.cannot_start(command, error.strerror) from error
        self._process = psutil.Process(self._pid)
        self._descendants = {self._process}
        self._code: int | None = None

    def poll(self) -> int | None:
        """The exit code, negative for a signal. Also reaps orphans, as process 1 must."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid and self._code is None:
                    self._code = os.waitstatus_to_exitcode(ended[1])
        return self._code

    def send(self, number: int) -> None:
        if self._code is None:  # Until it is reaped, its id can't be another's.
            with suppress(OSError):
                os.kill(self._pid, number)

    def note_descendants(self) -> None:
        """Remembers its descendants, which can't be traced once a wrapper script has died."""
        self._descendants = set(filter(processes.is_alive, self._descendants))
        with suppress(psutil.Error):
            self._descendants.update(self._process.children(recursive=True))

    def stop(self, timeout: float) -> None:
        """Ends it and its descendants, except daemons that started their own process session."""
        self.note_descendants()
        ours = [p for p in self._descendants if p == self._process or _is_in_our_session(p)]
        processes.stop(ours, timeout)
        self.poll()
        if self._terminal and signals.is_in_foreground():
            with suppress(termios.error):  # A killed program leaves the terminal as it had it.
                termios.tcsetattr(0, termios.TCSANOW, self._terminal)


def _is_in_our_session(process: psutil.Process) -> bool:
    try:
        return os.getsid(process.pid) == os.getsid(0)
    except OSError:
        return False
