"""The threads that a saver has used last. The copies that LangGraph makes of it share them."""

import os
import threading
from typing import Self
from weakref import WeakValueDictionary

from cachetools import LRUCache, TTLCache

from gitstate import InvalidInputError, Store
from gitstate.integrations.langgraph.recording import Recorder

# The cache only saves time. Each thread in it holds its last state in memory.
_MAX_THREADS = 128
# Runs that take turns would push each other out just before their next step, so more may stay.
_MAX_BUSY_THREADS, _BUSY_SECONDS = 1024, 10


class ThreadCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._start()

    def __reduce__(self) -> tuple[type[Self], tuple[Store]]:
        return type(self), (self._store,)

    def get(self, thread_id: object) -> Recorder:
        if thread_id is None or thread_id == "":
            raise InvalidInputError(
                'GitSaver needs a thread_id: pass {"configurable": {"thread_id": "some-name"}}.'
            )
        if self._pid != os.getpid():
            self._start()  # The parent's threads may have held our locks at the fork.
        name = str(thread_id)
        with self._mutex:
            thread = self._alive.get(name) or Recorder(self._store.agent(name))
            self._alive[name] = self._recent[name] = self._busy[name] = thread
            return thread

    def forget(self, name: str) -> None:
        with self._mutex:
            self._recent.pop(name, None)
            self._busy.pop(name, None)

    def clear(self) -> None:
        self._recent = LRUCache[str, Recorder](_MAX_THREADS)
        self._busy: TTLCache[str, Recorder] = TTLCache(_MAX_BUSY_THREADS, _BUSY_SECONDS)

    def _start(self) -> None:
        self._mutex = threading.Lock()
        self.clear()
        self._alive: WeakValueDictionary[str, Recorder] = WeakValueDictionary()
        """Also those that have saves waiting, since a second backlog could overtake the first."""
        self._pid = os.getpid()
