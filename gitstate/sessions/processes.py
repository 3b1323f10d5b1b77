"""Other processes. A `psutil.Process` is never mistaken for a later one with the same id."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

_POLL_SECONDS = 0.02
_SECONDS_TO_DIE = 5


def writer_of(path: Path) -> str | None:
    """A process that has the file open for writing. Only Linux tells."""
    if not psutil.LINUX:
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


def stop(processes: Collection[psutil.Process], patience: float) -> None:
    """Asks them to end, and kills those that have not after `patience` seconds."""
    for end, seconds in (
        (psutil.Process.terminate, patience),
        (psutil.Process.kill, _SECONDS_TO_DIE),
    ):
        for process in filter(is_alive, processes):
            with suppress(psutil.Error):
                end(process)
        deadline = time.monotonic() + seconds
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
