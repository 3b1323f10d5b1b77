"""Jobs that run later, one at a time, in a thread that exists only while some are waiting."""

import atexit
import heapq
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

K = TypeVar("K", bound=tuple[object, ...])
J = TypeVar("J")


# A signal handler that waits for the thread may have interrupted what the thread waits for.
_MAX_SECONDS_TO_STOP = 10.0


class Timers(Generic[K, J]):
    """Calls `run` on each job when it is due, and `finish` on those that are left at exit.

    The thread never keeps the process alive. It stops for a fork, and the child has no jobs.
    """

    def __init__(self, run: Callable[[J], None], finish: Callable[[list[J]], None]) -> None:
        self._run, self._finish = run, finish
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(
                before=self._pause, after_in_parent=self._resume, after_in_child=self._reset
            )

    def set(self, key: K, seconds: float, job: J) -> bool:
        """Replaces the key's job. False if no thread will run it, as when the process is ending."""
        when = time.monotonic() + seconds
        with self._changed:
            earlier, self._jobs[key] = self._jobs.get(key), (when, job)
            if earlier is None or when < earlier[0]:
                heapq.heappush(self._queue, (when, key))
                self._changed.notify()
            return self._start()

    def take(self, is_wanted: Callable[[K], bool]) -> list[J]:
        """Removes these jobs and returns them. One that is running ends first."""
        with self._paused(), self._changed:
            return [self._jobs.pop(key)[1] for key in list(filter(is_wanted, self._jobs))]

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._jobs: dict[K, tuple[float, J]] = {}
        self._queue: list[tuple[float, K]] = []
        """When to look at each key. Its job may since have been put off, or taken."""
        self._thread: threading.Thread | None = None
        self._pauses = 0
        self._has_exit_hook = self._has_ended = False

    def _start(self) -> bool:
        if self._jobs and not self._has_exit_hook:
            self._add_exit_hook()
        if self._jobs and not (self._thread or self._pauses or self._has_ended):
            thread = threading.Thread(target=self._work, name="gitstate", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                return False
            self._thread = thread
        return not self._has_ended

    def _add_exit_hook(self) -> None:
        self._has_exit_hook = True
        atexit.register(self._end)
        if util := sys.modules.get("multiprocessing.util"):  # Its children skip `atexit`.
            util.Finalize(None, self._end, exitpriority=0)
        # In another exit hook, it is too late for ours.
        main = threading.main_thread()
        self._has_ended = threading.current_thread() is main and not main.is_alive()

    def _work(self) -> None:
        while (job := self._wait_for_a_job()) is not None:
            self._run(job)

    def _wait_for_a_job(self) -> J | None:
        with self._changed:
            while self._jobs and not self._pauses:
                when, key = self._queue[0]
                if (left := when - time.monotonic()) > 0:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
                elif key in self._jobs and self._jobs[key][0] > when:
                    heapq.heapreplace(self._queue, (self._jobs[key][0], key))
                elif job := self._jobs.pop(heapq.heappop(self._queue)[1], None):
                    return job[1]
            if not self._jobs:
                self._queue.clear()
            self._thread = None
            return None

    @contextmanager
    def _paused(self) -> Iterator[None]:
        try:
            self._pause()
            yield
        finally:
            self._resume()

    def _pause(self) -> None:
        with self._changed:
            self._pauses += 1
            self._changed.notify()
            thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join(_MAX_SECONDS_TO_STOP)

    def _resume(self) -> None:
        with self._changed:
            self._pauses = max(0, self._pauses - 1)
            self._start()

    def _end(self) -> None:
        self._has_ended = True
        self._finish(self.take(lambda key: True))
