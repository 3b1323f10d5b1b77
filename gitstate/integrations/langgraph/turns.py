"""Lets an event loop have only a few of the saver's calls in threads at a time.

The loop starts each next one itself, so while it is busy the threads leave it the GIL. Otherwise
they would finish hundreds of calls, and the loop would stall on resuming all those runs at once.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")

_MAX_RUNNING = 4

_local = threading.local()


def submit(call: Callable[[], T]) -> Future[T]:
    """Runs it in the running loop's default executor, when its turn comes."""
    loop, context, result = asyncio.get_running_loop(), copy_context(), Future[T]()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(context.run(call))
            except BaseException as error:
                result.set_exception(error)

    turns: _Turns | None = getattr(_local, "turns", None)
    if turns is None or turns.loop is not loop:
        turns = _local.turns = _Turns(loop)
    turns.add(run)
    return result


class _Turns:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._waiting: deque[Callable[[], None]] = deque()
        self._running = 0

    def add(self, run: Callable[[], None]) -> None:
        self._waiting.append(run)
        self._start_next()

    def _start_next(self) -> None:
        while self._waiting and self._running < _MAX_RUNNING:
            run = self._waiting.popleft()
            try:
                self.loop.run_in_executor(None, run).add_done_callback(self._finished)
            except RuntimeError:  # The loop is shutting down, and a save may still be owed.
                run()
            else:
                self._running += 1

    def _finished(self, _: object) -> None:
        self._running -= 1
        self._start_next()
