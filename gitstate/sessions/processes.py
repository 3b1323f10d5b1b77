"""Finding and stopping processes. A `psutil.Process` is safe against the reuse of an id."""

import shutil
import signal
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from gitstate.errors import InvalidInputError

_POLL_SECONDS = 0.02
_KILL_WAIT_SECONDS = 5


def writer_of(path: Path) -> str | None:
    """A process that has the file open for writing. It is looked for only on Linux."""
    if sys.platform != "linux":
        return None
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                if file.path == str(path) and file.mode != "r":
                    return f"process {process.pid} ({process.name()})"
    return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def stop(processes: Collection[psutil.Process], timeout: float) -> None:
    """Asks them to end, and kills those that have not after `timeout` seconds."""
    for end, seconds in (
        (psutil.Process.terminate, timeout),
        (psutil.Process.kill, _KILL_WAIT_SECONDS),
    ):
        for process in filter(is_alive, processes):
            with suppress(psutil.Error):
                end(process)
        deadline = time.monotonic() + seconds
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def require_program(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise cannot_start(command, "there is no such executable")


def cannot_start(command: Sequence[str], reason: str | None) -> InvalidInputError:
    return InvalidInputError(
        f"Could not start {command[0]!r}: {reason}. No shell is used, so give the program and "
        "each argument as separate words after --."
    )


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def shell_status(code: int) -> int:
    """An exit code as a shell reports it: 128 plus the number, for a signal."""
    return code if code >= 0 else 128 - code
