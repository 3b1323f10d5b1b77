"""The seam between the core and where a store is kept. See docs/internals/postgres.md.

This class is a store in a folder. `core/postgres/` has the subclass for a database, whose
repositories are a cache. Code that recovers or verifies one asks `Repository.is_cache`.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from gitstate.core import catalog
from gitstate.core.events import EventLog
from gitstate.core.terms import Query
from gitstate.errors import GitStateError, InvalidInputError, StorageError
from gitstate.repo import layout, quarantine, removals
from gitstate.repo.disk import Disk
from gitstate.repo.repository import Repository

P = ParamSpec("P")
T = TypeVar("T")

Fill = Callable[[Disk], None]

_MAX_ATTEMPTS = 4


class UnreachableError(StorageError):
    """The store's server does not answer, which says nothing about any one agent."""


class StaleCacheError(GitStateError):
    """A write relied on a cache that was wrong. Nothing was written, and the cache is dropped."""


def again_if_stale(write: Callable[P, T]) -> Callable[P, T]:
    @wraps(write)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_MAX_ATTEMPTS - 1):
            with suppress(StaleCacheError):
                return write(*args, **kwargs)
        return write(*args, **kwargs)

    return attempt


class Backend:
    git_delay = 0.0
    """How long stock git may lag, unless the store says."""

    def __init__(self, folder: str) -> None:
        self.path, self.address = Path(folder), folder
        self.arguments: tuple[str, str | None] = (folder, None)
        """What opens it again, in another process."""
        self.events = EventLog(self.path)

    def exists(self) -> bool:
        return self.path.is_dir()

    def make_folder(self) -> Disk:
        """Creates `path` if it is missing."""
        shared = os.environ.get("GITSTATE_SHARED", "")
        if shared not in ("", "group"):
            raise InvalidInputError(
                f"GITSTATE_SHARED is {shared!r}. Set it to 'group', or unset it."
            )
        return layout.make_store(str(self.path))

    def records(self, folder: str) -> Disk:
        """Some small files that belong to the whole store."""
        return Disk(str(self.path / folder))

    def open(self, name: str) -> Repository:
        store = str(self.path)
        return Repository(os.path.join(store, layout.folder_of(store, name)), name)

    def names(
        self, prefix: str = "", has_checkpoint: Callable[[str], bool] | None = None
    ) -> list[str]:
        """The agents, sorted. With `has_checkpoint`, only those that have one."""
        found = layout.agent_names(str(self.path), prefix)
        return list(filter(has_checkpoint, found)) if has_checkpoint else found

    def candidates(self, query: Query) -> Iterator[str] | None:
        """The agents that may match, in order. None if there is no index that writes keep true."""
        return None

    def create(
        self, new: Repository, timeout: float, fill: Fill | None, facts: Callable[[], list[str]]
    ) -> bool:
        """False if it exists. `fill` writes to it first, and `facts` start its removals."""

        def fill_all(disk: Disk) -> None:
            if fill:
                fill(disk)
            if lines := facts():
                removals.start(disk, lines)

        if not layout.create(self.make_folder(), new.name, timeout, fill_all):
            return False
        new.forget()  # What it knows is of an agent that was deleted.
        if not (log := new.refresh()).refs and log.generation and not new.backlog:
            # Nobody has left anything in it to recover.
            new.recovered, new.written_to = log.generation, log.end
        return True

    def delete(self, old: Repository, timeout: float, before: Callable[[], None]) -> bool:
        """False if it does not exist. `before` runs while no one can write to it, and may raise."""
        if not old.exists():
            return False
        store = Disk(str(self.path))
        folder = layout.folder_of(store.root, old.name)
        layout.delete(store, old.name, timeout, before)
        catalog.forget(store, folder)
        return True

    def uncatalog(self, name: str) -> None:
        """Leaves no trace in the catalog of an agent that was just purged."""
        catalog.forget(Disk(str(self.path)), layout.folder_of(str(self.path), name))

    def sweep(self, timeout: float) -> None:
        """Removes what a killed fork, delete or transfer left."""
        layout.sweep(Disk(str(self.path)), timeout)
        quarantine.sweep(str(self.path))

    def close(self) -> None:
        """Lets go of what it holds open. It stays usable."""
