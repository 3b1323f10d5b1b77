"""Finding and stopping processes. A `psutil.Process` is safe against the reuse of an id."""

import os
import shutil
import signal
import sys
import time
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from gitstate.errors import InvalidInputError

_POLL_SECONDS = 0.02
_KILL_WAIT_SECONDS = 5


def writer_of(path: Path) -> str | None:
    """A process that may be writing the file. On macOS that is any that has it open."""
    if sys.platform == "win32":
        return "another program" if _is_shared_with_a_writer(path) else None
    name = _folded(path.name)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                # Only Linux tells the mode. One file has many paths: by case, mount or firmlink.
                may_write = getattr(file, "mode", None) != "r"
                is_namesake = _folded(os.path.basename(file.path)) == name
                if may_write and is_namesake and os.path.samefile(file.path, path):
                    return f"process {process.pid} ({process.name()})"
    return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


if sys.platform == "win32":

    def _is_shared_with_a_writer(path: Path) -> bool:
        """Opens the file while denying writes. psutil's list of handles is slow and incomplete."""
        import ctypes
        from ctypes.wintypes import DWORD, HANDLE

        read, share_read_and_delete, open_existing, sharing_violation = 0x80000000, 5, 3, 32
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateFileW.restype = HANDLE
        handle = kernel.CreateFileW(
            str(path), DWORD(read), share_read_and_delete, None, open_existing, 0, None
        )
        if handle == HANDLE(-1).value:
            return ctypes.get_last_error() == sharing_violation
        kernel.CloseHandle(HANDLE(handle))
        return False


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
