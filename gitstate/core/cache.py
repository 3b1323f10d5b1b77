"""What a process remembers of the agents that it has used. It only saves time."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from cachetools import LRUCache

from gitstate._util.objects import TreeEntry
from gitstate.encoding import Encoder
from gitstate.repo.removals import UidSequence
from gitstate.repo.repository import Repository

_MAX_AGENTS = 1024
_MAX_BYTES = 64 << 20


class OpenAgent:
    """An agent's repository, and its last save, so that the next encodes only what changed."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.encoders: dict[str, tuple[Encoder, TreeEntry]] = {}
        """For each part, its encoder and what that last produced."""
        self.last_commit: bytes | None = None
        self.uids = UidSequence()

    @property
    def weight(self) -> int:
        """Roughly the bytes held in memory."""
        held = [encoder.weight for encoder, _ in list(self.encoders.values())]
        return self.repository.weight + sum(held)


class AgentCache:
    """Keeps the agent in use, whatever its size, and as many recent ones as fit the limits."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._mutex = threading.Lock()
        self._current: OpenAgent | None = None
        self._recent = LRUCache[str, OpenAgent](
            _MAX_BYTES, lambda agent: max(agent.weight, _MAX_BYTES // _MAX_AGENTS)
        )

    def get(self, name: str, open: Callable[[], Repository]) -> OpenAgent:
        with self._mutex:
            previous = self._current
            if previous and previous.repository.name == name:
                return previous
            self._current = self._recent.pop(name, None) or OpenAgent(open())
            if previous:
                with suppress(ValueError):  # It is larger than the whole cache.
                    self._recent[previous.repository.name] = previous
            return self._current

    def remove(self, name: str) -> None:
        with self._mutex:
            self._recent.pop(name, None)
            if self._current and self._current.repository.name == name:
                self._current = None

    def agents(self) -> list[OpenAgent]:
        with self._mutex:
            return [*self._recent.values(), *filter(None, [self._current])]
