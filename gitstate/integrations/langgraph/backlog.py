"""The saves that wait for one thread's disk, and when their callers may return.

LangGraph hands over a checkpoint only once the call for the one before has returned, and goes on
changing its values until then. So a call for a checkpoint returns as soon as a task reports writes
from that checkpoint. That task's call waits for both, and a run waits for all its calls.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field

from gitstate.integrations.langgraph import turns
from gitstate.integrations.langgraph.pending import Key, Write

# On a database, taking and releasing the lock is two of a save's three round trips.
_MAX_JOBS_PER_LOCK = 8


@dataclass(eq=False)
class Job:
    """The save of a checkpoint, which has a `parent`, or of the writes of one of its tasks."""

    save: Callable[[list[Write]], None]
    """It is given the writes that it is to save."""
    lock: Callable[[], AbstractContextManager[None]]
    """What `save` runs inside. It is the same for all the jobs of a backlog."""
    key: Key
    parent: Key | None = None
    writes: list[Write] = field(default_factory=list)
    may_return_early: bool = False
    riders: list["Job"] = field(default_factory=list)
    """The jobs whose writes go straight into this checkpoint's commit, and not to the side log."""
    is_finished: bool = False
    error: BaseException | None = None
    answer: Future[None] = field(default_factory=Future)
    context: Context = field(default_factory=copy_context)


class Backlog:
    """Runs jobs in order, on the thread that comes first. It keeps no thread of its own."""

    def __init__(self) -> None:
        self._mutex = threading.Condition()
        self._worker: int | None = None
        """The thread that is running jobs."""
        self._checkpoints: list[Job] = []
        """Those that are not saved yet."""
        self._writes: list[Job] = []
        """Those whose callers still wait."""
        self._queue: deque[Job] = deque()
        self._lost: dict[Key, Job] = {}
        """The checkpoints that failed. LangGraph hands over their children, which fail too."""

    def run(self, job: Job) -> None:
        if self._add(job) and not (job.may_return_early and _started_thread(self._work)):
            self._work()
        job.answer.result()

    async def arun(self, job: Job) -> None:
        """Like `in_thread`, it waits for the save even when it is cancelled."""
        if self._add(job):
            turns.submit(self._work)
        answer = asyncio.wrap_future(job.answer)
        try:
            await asyncio.shield(answer)
        except asyncio.CancelledError:
            while not answer.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([answer])
            answer.exception()  # Retrieved, so that asyncio does not log it.
            raise

    def settle(self) -> None:
        """Waits for the checkpoints whose calls have returned, so that a read finds them."""
        with self._mutex:
            early = [job for job in self._checkpoints if job.answer.done()]
            # A save that raised may have been made all the same, and a new run may go on from it.
            self._lost = {key: job for key, job in self._lost.items() if not job.answer.exception()}
        if early and self._worker != threading.get_ident():
            self._work()
            with self._mutex:
                self._mutex.wait_for(lambda: early[-1] not in self._checkpoints)

    def _add(self, job: Job) -> bool:
        """Whether the caller must start `_work`. One that only waits in a pool doesn't count."""
        with self._mutex:
            self._queue.append(job)
            (self._checkpoints if job.parent else self._writes).append(job)
            self._answer()
            return self._worker is None

    def _work(self) -> None:
        try:
            with self._mutex:
                job = None if self._worker else self._take()
            limit = _MAX_JOBS_PER_LOCK
            while job:
                job = self._save_in_a_row(job, limit)
                limit = 1  # A backlog that never empties must let other processes in.
        except BaseException as interrupt:
            if self._worker == threading.get_ident():
                self._give_up(interrupt)
            raise

    def _save_in_a_row(self, job: Job, limit: int) -> Job | None:
        """Saves the job and those behind it under one lock. Returns the next job, if any."""
        with ExitStack() as held:
            self._save(job, held)
            for _ in range(limit - 1):
                with self._mutex:
                    if job.error or not self._queue:
                        break
                    self._finish(job)
                    following = self._take()
                assert following
                self._save(job := following)
        with self._mutex:
            self._finish(job)
            return self._take()

    def _save(self, job: Job, held: ExitStack | None = None) -> None:
        try:
            with self._mutex:
                parent = self._lost.pop(job.parent, None) if job.parent else None
            if parent and parent.error:
                raise parent.error
            if held:
                held.enter_context(job.lock())
            job.context.run(job.save, [w for each in (job, *job.riders) for w in each.writes])
        except BaseException as error:
            job.error = error

    def _give_up(self, error: BaseException) -> None:
        """Fails every job, so that no caller waits for a worker that has gone."""
        with self._mutex:
            for job in (*self._checkpoints, *self._writes):
                if not job.answer.done():
                    job.answer.set_exception(error)
            self._checkpoints, self._writes, self._queue = [], [], deque()
            self._worker = None
            self._mutex.notify_all()

    def _take(self) -> Job | None:
        while self._queue:
            job = self._queue.popleft()
            # An error or an interrupt gets a commit of its own.
            may_ride = job.writes and all(write.place >= 0 for write in job.writes)
            children = (each for each in self._queue if may_ride and each.parent == job.key)
            if not (child := next(children, None)):
                self._worker = threading.get_ident()
                return job
            child.riders.append(job)
        self._worker = None
        return None

    def _finish(self, job: Job) -> None:
        for each in [job] if job.error else [job, *job.riders]:
            each.is_finished = True
        if job.error:
            self._queue.extendleft(reversed(job.riders))
        if job.parent:
            self._checkpoints.remove(job)
            self._mutex.notify_all()
            if not job.answer.done():
                _reply(job)
            elif job.error:
                for writes in self._writes:
                    if writes.key == job.key:
                        writes.error = job.error
            if job.error:
                self._lost[job.key] = job
            else:
                self._lost.pop(job.key, None)
        self._answer()

    def _answer(self) -> None:
        unsaved = {job.key: job for job in self._checkpoints}
        for writes in self._writes.copy():
            if checkpoint := unsaved.get(writes.key):
                if checkpoint.may_return_early and not checkpoint.answer.done():
                    checkpoint.answer.set_result(None)
            elif writes.is_finished:
                self._writes.remove(writes)
                _reply(writes)


def _started_thread(work: Callable[[], None]) -> bool:
    try:
        threading.Thread(target=work, name="gitstate-saver").start()
    except RuntimeError:  # Python is exiting, or has too many threads.
        return False
    return True


def _reply(job: Job) -> None:
    if job.error:
        job.answer.set_exception(job.error)
    else:
        job.answer.set_result(None)
