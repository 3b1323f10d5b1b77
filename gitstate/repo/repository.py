"""Reading a repository: the journal laid over git's files, with no lock and no write."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from gitstate.errors import AgentNotFoundError, CorruptedStoreError, PrunedError
from gitstate.repo import layout, loose, refs
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit, NotACheckpointError
from gitstate.repo.disk import Disk
from gitstate.repo.journal import Journal
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.refs import MAIN

T = TypeVar("T")

_MOST_READ_ATTEMPTS = 50


class ReadView(NamedTuple):
    """Where the lines ended at one moment."""

    objects: ObjectStore
    main: bytes | None
    abandoned: Mapping[str, bytes]
    highest: int
    """The highest number ever given out."""
    generation: bytes
    main_file: bytes | None
    """Where stock git's copy of `main` pointed."""
    is_from_files: bool = False
    """Whether git's files were followed, the journal being absent or behind them."""

    @property
    def head(self) -> Commit | None:
        return self.objects.commit(self.main) if self.main else None

    @property
    def branches(self) -> dict[str, bytes]:
        return {**({MAIN: self.main} if self.main else {}), **self.abandoned}

    def commits(self) -> dict[bytes, Commit]:
        """Every checkpoint, the live line's first."""
        found: dict[bytes, Commit] = {}
        for tip in self.branches.values():
            for commit in self.objects.ancestry(tip):
                if commit.id in found:
                    break
                found[commit.id] = commit
        return found


class Repository:
    """What one process remembers of an agent's folder. Safe to share between threads."""

    def __init__(self, path: str, name: str) -> None:
        self.name = name
        self.disk = Disk(path)
        self.mutex = threading.RLock()
        """Guards the journal's copy in memory. It is not the writers' lock."""
        self.writing_thread: int | None = None
        """The thread of this process that holds the writers' lock."""
        self.has_pruned = False
        self.forget()

    def forget(self) -> None:
        """Drops all that is remembered, as after a failure that may have left it half updated."""
        with self.mutex:
            self.recovered: bytes | None = None
            """The journal's generation when git's files were last known to match it."""
            self._is_suspect = self.writing_thread not in (None, threading.get_ident())
            if self._is_suspect:
                return  # That writer would take an empty journal for the truth, and publish it.
            self.written_to = 0
            """Where the journal ended after this process's last finished write."""
            self.strays: set[bytes] = set()
            """Sound loose objects that are in no pack and not in the journal."""
            self.disk.spares.clear()
            self.disk.duplicates.clear()
            self.journal = Journal()
            self.objects = ObjectStore(self.disk, self.journal.objects)
            self._line: CommitIndex | None = None
            self._is_supported = False
            self._verdict: tuple[object, ReadView | None] = (None, None)

    @property
    def weight(self) -> int:
        """Roughly the bytes held in memory."""
        return 2 * self.journal.end + self.objects.weight + 32 * len(self._line or ()) + 8192

    def exists(self) -> bool:
        return layout.is_repository(self.disk)

    def refresh(self, started: Journal | None = None) -> Journal:
        """`started` is a journal that the caller has just written, which saves reading it."""
        with self.mutex:
            if not self._is_supported:
                layout.require_supported(self.disk)
                self._is_supported = True
            try:
                known = started or (Journal() if self._is_suspect else self.journal)
                journal = known.refreshed(self.disk)
                if journal is not self.journal:
                    self.objects = ObjectStore(self.disk, journal.objects)
                    self.journal, self._is_suspect = journal, False
            except BaseException:
                self.forget()
                raise
            return journal

    def view(self) -> ReadView:
        # `main` first: then a writer at work can only leave it behind the journal, never ahead.
        main_file = refs.read(self.disk, MAIN)
        with self.mutex:
            journal = self.refresh()
            if not journal.generation:
                return self._view_of_files(main_file)
            main = journal.refs.get(MAIN)
            view = ReadView(
                self.objects,
                main,
                journal.abandoned,
                journal.highest,
                journal.generation,
                main_file,
            )
            if not journal.is_torn and (main_file == main or main_file in journal.former_mains):
                return view
            question = (journal.generation, journal.end, main_file)
            if self._verdict[0] != question:
                self._verdict = (question, self._files_if_ahead(view))
            return self._verdict[1] or view

    def reading(self, read: Callable[[ReadView], T]) -> T:
        """Runs `read` on the present view, and again if a prune took objects from under it."""
        for _ in range(_MOST_READ_ATTEMPTS):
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
        known = self._line or CommitIndex.load(self.disk) or CommitIndex()
        self._line = line = known.leading_to(view.main, view.objects)
        return line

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
        """A fresh clone has no journal."""
        is_lost = main is None and (self.objects.packs(rescan=True) or loose.ids(self.disk))
        if is_lost or main == refs.UNREADABLE:
            raise CorruptedStoreError(
                f"{self.disk.root} has no readable `main` branch. If it is an agent's repository, "
                "`gitstate verify --fix` finds its newest whole checkpoint."
            )
        abandoned = refs.read_all(self.disk, refs.ABANDONED.rstrip("/"))
        tips = [self.objects.commit(id) for id in (main, *abandoned.values()) if id is not None]
        return ReadView(self.objects, main, abandoned, highest_of(tips), b"", main, True)

    def _files_if_ahead(self, view: ReadView) -> ReadView | None:
        """The view of git's files, if they hold whole writes that the journal has lost or lacks."""
        known = {*view.branches.values(), *filter(None, self.journal.former_mains)}
        abandoned = {}
        if self.journal.is_torn:
            on_disk = refs.read_all(self.disk, refs.ABANDONED.rstrip("/"))
            abandoned = {
                name: tip
                for name, tip in on_disk.items()
                if name not in self.journal.refs and self.whole_checkpoint(tip, known)
            }
        main = self.whole_checkpoint(view.main_file, known)
        is_new = (
            main and main.id not in known and (self.journal.is_torn or main.number > view.highest)
        )
        if not (is_new or abandoned):
            return None
        tips = [self.objects.commit(tip) for tip in abandoned.values()] + ([main] if main else [])
        return view._replace(
            main=main.id if main else view.main,
            abandoned={**view.abandoned, **abandoned},
            highest=max(view.highest, highest_of(tips)),
            is_from_files=True,
        )

    def whole_checkpoint(self, id: bytes | None, known: set[bytes]) -> Commit | None:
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
    return max((max(commit.number, commit.highest) for commit in commits), default=0)
