"""Reading a repository: the journal laid over git's files, with no lock and no write."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

from gitstate.errors import AgentNotFoundError, CorruptedStoreError, PrunedError
from gitstate.repo import callers, layout, lock, loose, refs
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit, NotACheckpointError
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import GitObject
from gitstate.repo.journal import NO_REVISION, Journal, Revision
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.refs import MAIN

T = TypeVar("T")

MAX_READ_ATTEMPTS = 50


class ReadView(NamedTuple):
    """A snapshot of the branch tips, and the objects to read them from."""

    objects: ObjectStore
    main: bytes | None = None
    abandoned: Mapping[str, bytes] = {}
    highest: int = 0
    """The highest number ever given out."""
    generation: bytes = b""
    main_file: bytes | None = None
    """Where stock git's copy of `main` pointed."""
    is_from_files: bool = False
    """Whether the tips came from git's files, because the journal is missing or behind."""
    removals: bytes | None = None
    """The tree of the record of removals, if the journal has it."""
    effects: bytes | None = None
    """The ledger's commit, if the journal has it."""

    @property
    def head(self) -> Commit | None:
        return self.objects.commit(self.main) if self.main else None

    @property
    def branches(self) -> dict[str, bytes]:
        return {**({MAIN: self.main} if self.main else {}), **self.abandoned}

    def commits(self) -> dict[bytes, Commit]:
        """Every checkpoint by id, starting with those on `main`, newest first."""
        found: dict[bytes, Commit] = {}
        for tip in self.branches.values():
            for commit in self.objects.ancestry(tip):
                if commit.id in found:
                    break
                found[commit.id] = commit
        return found


class Backlog(NamedTuple):
    """The writes of this process that the journal has, and git's own files don't yet."""

    since: float
    """When the oldest was made, by the monotonic clock."""
    main_file: bytes | None
    """Where they left stock git's copy of `main`."""
    objects: dict[bytes, GitObject]
    refs: dict[str, bytes | None]


class Write(NamedTuple):
    """One atomic change to a repository."""

    objects: Mapping[bytes, GitObject]
    changes: refs.Changes
    highest: int
    written: int
    """The time of the last write that was not upkeep, in microseconds since 1970."""


class Repository:
    """One process's cached state of an agent's repository. Safe to share between threads.

    A subclass makes it a cache of an original that is kept elsewhere.
    """

    is_cache = False

    def __init__(self, path: str, name: str) -> None:
        self.name = name
        self.disk = Disk(path)
        self.mutex = threading.RLock()
        """Guards the journal's copy in memory. It is not the write lock."""
        self.writing_thread: int | None = None
        """The thread of this process that holds the write lock."""
        self.forget()

    def forget(self) -> None:
        """Drops all cached state, as after a failure that may have left it half updated."""
        with self.mutex:
            self.recovered: bytes | None = None
            """The journal's generation when git's files, with the backlog, last matched it."""
            self._must_reload = self.writing_thread not in (None, threading.get_ident())
            if self._must_reload:
                return  # Another thread is writing, and would publish the emptied journal.
            self.written_to = 0
            """Where the journal ended after this process's last finished write."""
            self.backlog: Backlog | None = None
            self.unreachable: set[bytes] = set()
            """Valid loose objects that are in no pack and not in the journal."""
            self.journal = Journal()
            self.objects = ObjectStore(self.disk, self.journal.objects)
            self.resumed_tip: tuple[bytes, Mapping[str, bytes]] | None = None
            """The abandoned tip that was last restored, and the branches that this left."""
            self._index: CommitIndex | None = None
            self._is_supported = False
            self._cached_view: tuple[object, ReadView | None] = (None, None)

    @property
    def weight(self) -> int:
        """Roughly the bytes held in memory."""
        return 2 * self.journal.end + self.objects.weight + 32 * len(self._index or ()) + 8192

    @property
    def is_read_by_git(self) -> bool:
        """False for a cache whose path nobody has asked for. Git's own files then need no care."""
        return True

    def exists(self) -> bool:
        return layout.is_repository(self.disk)

    def seems_to_exist(self) -> bool:
        """For a writer. A cache answers from memory, and finds out when it takes the lock."""
        return self.exists()

    def locked(
        self, name: str, timeout: float, *, is_packer: bool = False
    ) -> AbstractContextManager[None]:
        """Holds the write lock, or that of a side log."""
        return lock.locked(self.disk, name, timeout, is_packer=is_packer)

    def calling(self, id: str) -> AbstractContextManager[int]:
        """Shows others that an effect's caller is alive. Gives the number for `is_calling`."""
        return callers.calling(self.disk, id)

    def is_calling(self, number: int, id: str) -> bool:
        return callers.is_live(self.disk, number, id)

    def publish(self, write: Write, *, sync: bool, is_upkeep: bool) -> Revision:
        """A cache commits the write to its original here, before the journal has it."""
        return NO_REVISION

    def republish(self) -> None:
        """A cache has its original drop all that the refs don't reach. Hold the write lock."""

    def fetched(self, *, afresh: bool = False) -> AbstractContextManager[None]:
        """A cache holds its folder up to date for stock git. `afresh` trusts nothing in it."""
        return nullcontext()

    def keep_for(self, owner: object) -> None:
        """This process does not evict a cache while `owner` lives."""

    def may_have_effects(self) -> bool:
        """False for most agents, which then need not import the ledger. Take a view first."""
        log = self.journal
        is_unsure = log.is_torn or not log.generation
        return log.version > 1 or is_unsure or refs.read(self.disk, refs.EFFECTS) is not None

    def refresh(self, started: Journal | None = None) -> Journal:
        """Reads new journal records. Pass a journal just written as `started` to save a read."""
        with self.mutex:
            if not self._is_supported:
                layout.require_supported(self.disk)
                self._is_supported = True
            try:
                known = started or (Journal() if self._must_reload else self.journal)
                journal = known.refreshed(self.disk)
                if journal is not self.journal:
                    self.objects = ObjectStore(self.disk, journal.objects)
                    self.journal, self._must_reload = journal, False
            except BaseException:
                self.forget()
                raise
            return journal

    def view(self) -> ReadView:
        # Read `main` first, so that a concurrent write can't make it seem ahead of the journal.
        main_file = refs.read(self.disk, MAIN)
        with self.mutex:
            journal = self.refresh()
            if not journal.generation:
                return self._view_of_files(main_file)
            main, generation = journal.refs.get(MAIN), journal.generation
            view = ReadView(
                self.objects,
                main,
                journal.abandoned,
                journal.highest,
                generation,
                main_file,
                False,
                journal.refs.get(refs.REMOVALS),
                journal.refs.get(refs.EFFECTS),
            )
            if not journal.is_torn and (main_file == main or main_file in journal.former_mains):
                return view
            key = (generation, journal.end, main_file)
            if self._cached_view[0] != key:
                self._cached_view = (key, self._files_if_ahead(view))
            return self._cached_view[1] or view

    def reading(self, read: Callable[[ReadView], T]) -> T:
        """Runs `read` on the current view, and again if a prune removed objects meanwhile."""
        for _ in range(MAX_READ_ATTEMPTS):
            generation = self.journal.generation
            try:
                view = self.view()
                generation = view.generation
                return read(view)
            except CorruptedStoreError:
                if self.refresh().generation == generation:
                    raise
        raise PrunedError(
            f"Agent {self.name!r} was pruned again each time that it was read. Prune less often, "
            "or keep more checkpoints."
        )

    def commit_index(self, view: ReadView) -> CommitIndex:
        known = self._index or CommitIndex.load(self.disk) or CommitIndex()
        self._index = index = known.leading_to(view.main, view.objects)
        return index

    def abandoned_commits(self, view: ReadView) -> Iterator[Commit]:
        live, seen = self.commit_index(view), set()
        for tip in view.abandoned.values():
            for commit in view.objects.ancestry(tip):
                if commit.id in seen or live.position_of(commit) is not None:
                    break
                seen.add(commit.id)
                yield commit

    def missing(self) -> AgentNotFoundError:
        return AgentNotFoundError(f"Agent {self.name!r} has no checkpoints. Save one first.")

    def _view_of_files(self, main: bytes | None) -> ReadView:
        """The view from git's refs alone, for a repository with no journal, such as a clone."""
        is_lost = main is None and (self.objects.packs(rescan=True) or loose.ids(self.disk))
        if is_lost and refs.read_all(self.disk).keys() == {refs.EFFECTS}:
            is_lost = False  # It made an effect before its first checkpoint.
        if is_lost or main == refs.UNREADABLE:
            raise CorruptedStoreError(
                f"{self.disk.root} has no readable `main` branch. If it is an agent's repository, "
                "`gitstate verify --fix` finds its newest whole checkpoint."
            )
        abandoned = refs.read_all(self.disk, refs.ABANDONED.rstrip("/"))
        tips = [self.objects.commit(id) for id in (main, *abandoned.values()) if id is not None]
        return ReadView(self.objects, main, abandoned, highest_of(tips), b"", main, True)

    def _files_if_ahead(self, view: ReadView) -> ReadView | None:
        """The view of git's files, if they hold complete writes that the journal lacks."""
        known = {*view.branches.values(), *filter(None, self.journal.former_mains)}
        abandoned, is_torn = {}, self.journal.is_torn
        if is_torn:
            on_disk = refs.read_all(self.disk, refs.ABANDONED.rstrip("/"))
            abandoned = {
                name: tip
                for name, tip in on_disk.items()
                if name not in self.journal.refs and self.complete_checkpoint(tip, known)
            }
        main = self.complete_checkpoint(view.main_file, known)
        is_new = main and main.id not in known and (is_torn or main.number > view.highest)
        if main and not is_torn and self._passes_over_delayed_saves(view, main):
            is_new = False
        if not (is_new or abandoned):
            return None
        tips = [self.objects.commit(tip) for tip in abandoned.values()] + ([main] if main else [])
        return view._replace(
            main=main.id if main else view.main,
            abandoned={**view.abandoned, **abandoned},
            highest=max(view.highest, highest_of(tips)),
            is_from_files=True,
        )

    def _passes_over_delayed_saves(self, view: ReadView, pushed: Commit) -> bool:
        """Whether stock git took a push that it would have refused, had its files not lagged."""
        tip = view.main
        if not tip or tip not in self.journal.objects or self.disk.exists(loose.name(tip)):
            return False
        return all(commit.id != tip for commit in self.objects.ancestry(pushed.id))

    def complete_checkpoint(self, id: bytes | None, known: set[bytes]) -> Commit | None:
        """The commit, if it and all that it adds to the `known` commits can be read."""
        if not id:
            return None
        try:
            for commit in self.objects.ancestry(id):
                if commit.id in known:
                    break
            self.objects.reachable([id], known)
            return self.objects.commit(id)
        except (CorruptedStoreError, NotACheckpointError):
            return None


def highest_of(commits: list[Commit]) -> int:
    """The highest checkpoint number that these commits show was ever given out."""
    return max((max(commit.number, commit.highest) for commit in commits), default=0)
