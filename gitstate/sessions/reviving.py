"""Starting an agent again from a detached process, which is this module run as a program."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

import psutil

from gitstate._util.files import explaining_failures
from gitstate.errors import GitStateError, InvalidInputError, NotFoundError
from gitstate.sessions import files, processes, remedies, signals, versions
from gitstate.sessions.manager import SessionManager, file_of

assert sys.platform != "win32"

_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST")


@dataclass(frozen=True)
class Order:
    """What the detached process is to do."""

    session: str
    store: str
    command: list[str]
    after: float
    remedy: str
    reset: bool
    stop: int | None
    stop_timeout: float
    stop_started: float | None = None
    """When the process `stop` began, to tell it from a later one with the same id."""


def schedule(session: SessionManager, order: Order, log: Path | None) -> tuple[int, Path]:
    """Checks the order and starts the detached process. Returns its id and its log."""
    processes.require_program(order.command)
    if order.stop is not None:
        order = replace(order, stop_started=_start_time(order.stop))
    if files.read(session.path):
        session.snapshot(check=False)
    versions.make_store(session.agent)
    with explaining_failures("start the process that revives the agent"):
        if log is None:
            log = session.store.path / "logs" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
            log.parent.mkdir(0o700, exist_ok=True)
        with open(log, "ab", opener=lambda name, flags: os.open(name, flags, files.PRIVATE)) as out:
            # The order goes through a pipe. As an argument, `pkill -f agent.py` would match it.
            reviver = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
        assert reviver.stdin
        with reviver.stdin as pipe:
            pipe.write(json.dumps(asdict(order)).encode())
    cause = f"process {reviver.pid} starts the agent in {order.after:g} s"
    file_of(session).record("revive", cause, session.agent.head, log=str(log), stop=order.stop)
    return reviver.pid, log


def is_in_container() -> bool:
    return (
        os.getppid() == 1
        or any(map(os.path.exists, _CONTAINER_FILES))
        or any(map(os.environ.get, _CONTAINER_VARIABLES))
    )


def _find_process(pid: int, started: float | None) -> psutil.Process | None:
    try:
        process = psutil.Process(pid)
        return process if process.create_time() == started else None
    except psutil.NoSuchProcess:
        return None


def _start_time(pid: int) -> float:
    try:
        process = psutil.Process(pid)
        process.send_signal(0)
        return float(process.create_time())
    except psutil.NoSuchProcess:
        raise NotFoundError(
            f"There is no process {pid}. Give the running agent's id, or leave out --stop."
        ) from None
    except psutil.AccessDenied:
        raise InvalidInputError(
            f"Process {pid} is another user's, so it can't be stopped. Check the id."
        ) from None


def _execute(order: Order) -> None:
    # Found before the wait: a start time is comparable only until the clock is next set.
    agent = None if order.stop is None else _find_process(order.stop, order.stop_started)
    session = SessionManager(order.session, order.store)
    time.sleep(order.after)
    try:
        if agent and processes.is_alive(agent):
            _notify(f"stopping process {agent.pid}")
            processes.stop([agent], order.stop_timeout)
            if processes.is_alive(agent):
                raise GitStateError(f"Process {agent.pid} would not end, so no other was started.")
        if order.reset:
            remedies.reset(session, _notify)
        else:
            remedies.make_usable(session, order.remedy, _notify)
        session.store.close()
        remedies.record_restart(session, f"revived after {order.after:g} s", order.command)
        try:
            code = subprocess.call(order.command, stdin=subprocess.DEVNULL, start_new_session=True)
        except OSError as error:
            raise processes.cannot_start(order.command, error.strerror) from error
    except GitStateError as error:
        remedies.report_failure(session, error, _notify)
    else:
        _notify(ending := f"the revived agent {processes.describe_exit(code)}")
        file_of(session).record("exit", ending, status=processes.shell_status(code))


def _notify(text: str) -> None:
    print(f"gitstate: {text}", file=sys.stderr, flush=True)


def _reset_signals() -> None:
    """Otherwise the new agent would inherit the signals that the old one ignored or blocked."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (*signals.ENDING, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    _reset_signals()
    _execute(Order(**json.load(sys.stdin)))
