"""Running a program that may fall silent for ever."""

import os
import queue
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_MAX_LINES_KEPT = 200
_GRACE_SECONDS = 2
_POLL_SECONDS = 0.25


class Finished(NamedTuple):
    status: int | None
    """None if it was stopped for its silence."""
    output: bytes
    messages: list[str]


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    patience: float,
    may_ask: bool,
    on_line: Callable[[str], bool],
) -> Finished:
    """`on_line` gets each line of standard error, and says whether it is a message to keep."""
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # Without a terminal, ssh and credential helpers fail where they would have asked.
        start_new_session=not may_ask,
    )
    arrivals: queue.SimpleQueue[tuple[bool, bytes]] = queue.SimpleQueue()

    def listen(is_output: bool) -> None:
        stream = process.stdout if is_output else process.stderr
        assert stream is not None
        with stream:
            while data := os.read(stream.fileno(), 1 << 16):
                arrivals.put((is_output, data))
        arrivals.put((is_output, b""))

    for is_output in (True, False):
        threading.Thread(target=listen, args=(is_output,), daemon=True).start()
    output, messages, partial = bytearray(), list[str](), b""
    open_streams, silence = {True, False}, 0.0
    try:
        while open_streams and silence < patience:
            try:
                is_output, data = arrivals.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                # A shared ssh connection or a credential cache can hold standard error open.
                if True not in open_streams and process.poll() is not None:
                    break
                silence += _POLL_SECONDS
                continue
            silence = 0
            if not data:
                open_streams.remove(is_output)
            if is_output:
                output += data
                continue
            *lines, partial = re.split(rb"[\r\n]", partial[-4096:] + (data or b"\n"))
            texts = [line.decode(errors="replace").strip() for line in lines]
            messages += [text for text in texts if text and on_line(text)]
            del messages[_MAX_LINES_KEPT // 2 : -_MAX_LINES_KEPT // 2]
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, patience - silence))
        return Finished(process.poll(), bytes(output), messages)
    finally:
        if process.poll() is None:
            _stop(process, has_own_group=not may_ask)


def _stop(process: "subprocess.Popen[bytes]", *, has_own_group: bool) -> None:
    """Gently first, so that git removes its lock files."""
    if has_own_group and sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
    else:
        process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
