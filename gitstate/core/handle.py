"""A handle on one agent. Every read and every write transaction starts here."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from gitstate._util.files import explaining_failures
from gitstate._util.names import checked_name
from gitstate.core import events, packer
from gitstate.core.cache import OpenAgent
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find
from gitstate.core.deletions import Deletions, exemption
from gitstate.core.location import Location, backend_of, cache_of
from gitstate.errors import AgentNotFoundError, CorruptedStoreError, GitStateError
from gitstate.repo import names, refs, upgrading, writer
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.repository import ReadView, Repository

T = TypeVar("T")


def _allow() -> None:
    pass


class Handle:
    """Cheap to make, and holds no file open. Each `Agent` object has its own."""

    def __init__(self, location: Location, name: str, workdir: str | None = None) -> None:
        self.location = location
        self.name = checked_name(name, "An agent's name")
        self.workdir = workdir
        """The absolute path of the folder that each save takes in."""
        self.has_used_workdir = False
        self.guard: Callable[[], None] = _allow
        """Runs under the write lock before a prune, purge or delete, and may raise to refuse."""
        self._seen: list[tuple[int, datetime] | None] = []
        """Checkpoints as number and time, since a prune may change their commit ids."""
        self.seen_sizes: Mapping[str, int] = {}
        """The size of each part of the newest checkpoint that this handle surely saw."""

    @property
    def cached(self) -> OpenAgent:
        return cache_of(self.location).get(self.name, self._open)

    @property
    def repository(self) -> Repository:
        return self.cached.repository

    def read(
        self,
        read: Callable[[Repository, ReadView], T],
        *,
        may_be_missing: bool = False,
        action: str = "read",
    ) -> T:
        """Runs `read` on a consistent view, without a lock. A prune may make it run again."""

        def checked(view: ReadView) -> T:
            if not (view.main or may_be_missing):
                raise self.missing()
            return read(repository, view)

        with self.explaining(action):
            repository = self.repository
            return repository.reading(checked)

    def head(self) -> Checkpoint | None:
        head = self.read(lambda repository, view: view.head, may_be_missing=True)
        return describe(head) if head else None

    def checkpoint(self, ref: Ref | None = None) -> Checkpoint:
        return self.read(lambda repository, view: describe(find(repository, view, ref)))

    @contextmanager
    def writing(self, action: str) -> Iterator[tuple[Repository, ReadView]]:
        """Holds the write lock of an agent that has a checkpoint."""
        self.checkpoint()
        with self.explaining(action):
            repository = self.repository
            with writer.writing(repository, self.location.lock_timeout) as view:
                packer.note_write(self.location, repository)
                yield repository, upgrading.raise_format(repository, view, 1)

    def create(self, fill: Callable[[Disk], None] | None = None, facts: Iterable[str] = ()) -> bool:
        """Creates the repository, with `facts` in its record of removals. False if it exists.

        `fill` writes to it first.
        """
        location = self.location

        # It may have a deleted agent's checkpoints, from a fork or an import, and is another.
        def all_facts() -> list[str]:
            return [*facts, *map(exemption, Deletions(location).keys(names.escape(self.name)))]

        return backend_of(location).create(self.repository, location.lock_timeout, fill, all_facts)

    def note_head(self, *candidates: Commit | None) -> None:
        """Remembers which checkpoint is the newest, or which ones may be, for `has_seen`."""
        self._seen = [commit and (commit.number, commit.time) for commit in candidates]
        self.seen_sizes = candidates[0].sizes if candidates[0] else {}

    def has_seen(self, head: Commit | None) -> bool | None:
        """Whether `head` is what this handle last read or wrote. None if it has done neither."""
        return (head and (head.number, head.time)) in self._seen if self._seen else None

    def record(self, kind: str, cause: str, checkpoint: int | None = None, **details: Any) -> None:
        events.record(
            backend_of(self.location).events, kind, self.name, cause, checkpoint, **details
        )

    @contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Turns the system's errors into ones that name this agent and the action."""
        try:
            with explaining_failures(f"{action} {self.name!r}"):
                yield
        except CorruptedStoreError:
            # The next save then writes every object again, which replaces the damaged ones.
            self.cached.encoders = {}
            raise

    def missing(self) -> AgentNotFoundError:
        if refs.EFFECTS in self.repository.journal.refs:
            return AgentNotFoundError(
                f"Agent {self.name!r} has effects, but no checkpoint yet. Save one first."
            )
        return AgentNotFoundError(
            f"There is no agent {self.name!r} in {self.location.address}.", hint=cache(self._hint)
        )

    def _hint(self) -> str:
        from difflib import get_close_matches

        with suppress(GitStateError, OSError):
            others = {n.lower(): n for n in backend_of(self.location).names() if n != self.name}
            if not others:
                return "Save a checkpoint first, or choose another store (--dir)."
            if close := get_close_matches(self.name.lower(), others, n=1):
                return f"Did you mean {others[close[0]]!r}?"
        return "`gitstate agents` lists those that are."

    def _open(self) -> Repository:
        return backend_of(self.location).open(self.name)
