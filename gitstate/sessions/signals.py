"""Blocks signals and polls for them, so that none interrupts a write to a session."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

assert sys.platform != "win32"

ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)

_PASSED_ON = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)
_SI_KERNEL = 0x80
_POLL_SECONDS = 0.02


class Received(NamedTuple):
    number: int
    from_terminal: bool
    """A terminal signals its whole foreground group, so the agent has had this one too."""


class Inbox:
    def __init__(self, numbers: set[int]) -> None:
        self._numbers = numbers

    def take(self, seconds: float) -> Received | None:
        """The next signal, if one comes in time. `SIGCHLD` is among them."""
        if sys.platform == "linux":
            if not (info := signal.sigtimedwait(self._numbers, seconds)):
                return None
            is_typed = info.si_signo in _FROM_KEYBOARD and info.si_code == _SI_KERNEL
            return Received(info.si_signo, is_typed)
        deadline = time.monotonic() + seconds
        while not self._numbers & signal.sigpending():
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)
        number = signal.sigwait(self._numbers)
        return Received(number, number in _FROM_KEYBOARD and is_in_foreground())


@contextmanager
def blocked() -> Iterator[Inbox]:
    """Queues signals in an inbox, except those that were already ignored, as under `nohup`.

    This also works for a container's first process, which gets no signal that it doesn't handle.
    """
    numbers = {int(n) for n in _PASSED_ON if signal.getsignal(n) != signal.SIG_IGN}
    numbers.add(signal.SIGCHLD)
    on_child = signal.signal(signal.SIGCHLD, lambda number, frame: None)
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    inbox = Inbox(numbers)
    try:
        yield inbox
    finally:
        while inbox.take(0):
            pass  # A late one must not replace the agent's exit status with ours.
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
        signal.signal(signal.SIGCHLD, on_child)


def is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
