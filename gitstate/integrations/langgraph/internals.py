"""All that the saver takes from below the public store."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from gitstate._util.files import explaining_failures
from gitstate.agent import Agent
from gitstate.core.retention import NEEDS
from gitstate.encoding.deserializing import Deserializer, keep_record, reporting_damage
from gitstate.repo import layout
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.lock import locked
from gitstate.repo.repository import ReadView

__all__ = ["NEEDS", "SideFile", "drop_exactly", "keep_record", "loads_records"]

_MOST_ZEROS = 32 << 10


class SideFile:
    """A file in an agent's folder that is no part of its history, with a lock of its own."""

    def __init__(self, agent: Agent, name: str) -> None:
        self._agent = agent
        self._disk = Disk(str(agent.path))
        self._name = f"gitstate/{name}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the agent's folder if need be. Every change to the file happens inside."""
        store, name = self._agent.store, self._agent.name
        with explaining_failures(f"save {name!r}"):
            if not self._disk.exists(self._name):
                if not layout.is_repository(self._disk):
                    store._create(name)
                layout.require_no_links(self._disk)
            with locked(self._disk, f"{self._name}-lock", store.lock_timeout):
                yield

    def read(self) -> bytes:
        with explaining_failures(f"read {self._agent.name!r}"):
            return (self._disk.read(self._name) or b"").rstrip(b"\0")

    def write(self, offset: int, data: bytes, *, sync: bool) -> None:
        try:
            self._disk.overwrite(self._name, offset, data, sync=sync and self._agent.store.durable)
        except FileNotFoundError:
            self.replace(data)

    def replace(self, data: bytes) -> None:
        durable, temporary = self._agent.store.durable, f"{self._name}-new"
        self._disk.create(temporary, [data], sync=durable)
        self._disk.move(temporary, self._name)
        if durable:
            self._disk.sync_folder("gitstate")

    def clear(self, size: int) -> None:
        """`size` is the content's. Not synced: it may come back after a power cut."""
        if size > _MOST_ZEROS:
            self._disk.truncate(self._name, 0)
        elif size:
            # A file that keeps its blocks is several times quicker to empty, and to sync next.
            self._disk.overwrite(self._name, 0, bytes(size))


def drop_exactly(agent: Agent, numbers: Collection[int]) -> None:
    """A prune that ignores `gitstate.needs`, for a caller that knows better what is needed."""

    def choose(view: ReadView, live: list[Commit], abandoned: list[Commit]) -> set[bytes]:
        return {commit.id for commit in (*live, *abandoned) if commit.number not in numbers}

    agent._prune(choose)


def loads_records(text: bytes) -> Any:
    """`encoding.loads`, with every instance left as its `Record`."""
    with reporting_damage():
        return Deserializer(True, keep_record).lift_text(text)
