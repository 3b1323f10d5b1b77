"""`bisect --run`: a user's shell command as the predicate."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gitstate import Agent, State
from gitstate.cli.output import json_text, note
from gitstate.core.checkpoint import state_fields
from gitstate.errors import BisectError
from gitstate.history.bisect import SKIP, Predicate

_SKIP_STATUS = 125
_STANDARD_ERROR = 2
# The last is from cmd.exe.
_SHELL_FAILURES = {126: "could not be run", 127: "was not found", 9009: "was not found"}


def good_if_succeeds(agent: Agent, command: str, timeout: float | None) -> Predicate:
    """Reads the exit status as `git bisect run` does. A probe that times out is skipped."""

    def judge(state: State) -> object:
        if not state.files.tree and "GITSTATE_FILES" in command:
            note("This checkpoint has no files. They are saved by an agent that has a workdir.")
            return SKIP
        # Each probe gets a new private folder, in case the last one changed its files.
        with _unwinding_on_signals(), tempfile.TemporaryDirectory(prefix="gitstate-") as folder:
            file = Path(folder, "state.json")
            file.write_bytes(json_text(state_fields(state)).encode() + b"\n")
            files = Path(folder, "files")
            _copy_files(agent, state, files)
            places = {"GITSTATE_STATE": str(file), "GITSTATE_FILES": str(files)}
            status = _run(command, places, timeout)
        if status is None:
            note(f"The command was stopped after {timeout:g} s.")
        if status is None or status == _SKIP_STATUS:
            return SKIP
        if not 0 <= status < _SKIP_STATUS:
            raise _stopped(state, status)
        return status == 0

    return judge


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these end the process at once, and would leave the command and its folder."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in numbers if is_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _copy_files(agent: Agent, state: State, folder: Path) -> None:
    # It is made even with no files: `cd ""` would leave a script in the user's own folder.
    folder.mkdir()
    if state.files.tree and state.checkpoint:
        agent.export_files(state.checkpoint, folder)
    # Bytecode that was saved may be of older source, and Python can't always tell.
    for above, folders, _ in os.walk(folder):
        if "__pycache__" in folders and not (cache := Path(above, "__pycache__")).is_symlink():
            shutil.rmtree(cache)


def _run(command: str, places: dict[str, str], timeout: float | None) -> int | None:
    sys.stderr.flush()
    process = subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=_STANDARD_ERROR,
        env={**os.environ, **places},
        # A group of its own lets a timeout end its children too. Otherwise it keeps the terminal.
        start_new_session=timeout is not None,
    )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            if timeout is not None and sys.platform != "win32":
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()


def _stopped(state: State, status: int) -> BisectError:
    what = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    if status in _SHELL_FAILURES:
        what = f"{_SHELL_FAILURES[status]} (status {status})"
    where = f"@{at.number} {at.step!r}" if (at := state.checkpoint) else "the start"
    return BisectError(
        f"The search stopped at {where}, where the command {what}. It should exit with 0 for "
        "good, 1 to 124 for bad, or 125 to skip.",
        state.checkpoint,
    )
