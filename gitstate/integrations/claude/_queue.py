"""Blocking jobs, run in threads one at a time and in the order in which they were asked for."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio.to_thread

T = TypeVar("T")


class JobQueue:
    """Not a lock: an async lock works in one event loop only, and a thread lock has no order."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._mutex = threading.Lock()

    async def run(self, job: Callable[[], T]) -> T:
        outcome: Future[T] = Future()
        self._waiting.append((job, outcome))
        try:
            await anyio.to_thread.run_sync(self._work_until, outcome)
        finally:
            outcome.cancel()  # A job that has started runs to its end all the same.
        return outcome.result()

    def _work_until(self, wanted: Future[Any]) -> None:
        with self._mutex:
            while not wanted.done():
                job, outcome = self._waiting.popleft()
                if outcome.set_running_or_notify_cancel():
                    try:
                        outcome.set_result(job())
                    except BaseException as error:
                        outcome.set_exception(error)
