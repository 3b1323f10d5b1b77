"""The read-only half of `Agent`: a thin face on `history/`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gitstate import encoding
from gitstate.asynchronous import in_thread
from gitstate.checkpoint import Checkpoint, Ref, describe, find, parts_of
from gitstate.encoding.lifting import Unknown
from gitstate.errors import (
    CorruptedStoreError,
    NotFoundError,
)
from gitstate.history import log
from gitstate.history.bisect import BisectResult, Predicate, bisect
from gitstate.history.diff import Diff
from gitstate.history.steps import StatePath, diff_commits, full_path
from gitstate.paths import format_path
from gitstate.repo import lookup
from gitstate.repo.commits import Commit
from gitstate.repo.disk import explaining_failures
from gitstate.repo.repository import Repository, View
from gitstate.saving import checked_name

if TYPE_CHECKING:
    from gitstate.store import Store

T = TypeVar("T")


class AgentHistory:
    """The questions that an agent answers. None of them writes, or waits for a writer."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} in {self.store.path}>"

    @property
    def path(self) -> Path:
        """The bare repository, for `git --git-dir`."""
        return Path(self._repository.disk.root)

    @property
    def head(self) -> Checkpoint | None:
        """The newest checkpoint of the live line, if there is one."""
        head = self._read(lambda repository, view: view.head, may_be_missing=True)
        return describe(head) if head else None

    def get(
        self,
        path: StatePath,
        ref: Ref | None = None,
        *,
        plain: bool = False,
        unknown: Unknown | None = None,
    ) -> Any:
        """One value of a state, such as `memory.plan.budget`, without reading the rest."""
        keys = full_path(path) or ("memory",)

        def read(repository: Repository, view: View) -> Any:
            commit = find(repository, view, ref)
            entry = parts_of(view.objects, commit).get(keys[0])
            try:
                if entry:
                    return encoding.decode_at(
                        entry, view.objects, keys[1:], plain=plain, unknown=unknown
                    )
            except NotFoundError:
                pass
            raise NotFoundError(
                f"Checkpoint @{commit.number} of {self.name!r} has nothing at {format_path(keys)}. "
                "`gitstate show` prints what it holds."
            )

        return self._read(read)

    def checkpoint(self, ref: Ref | None = None) -> Checkpoint:
        """The checkpoint that `ref` means, without its state."""
        return self._read(lambda repository, view: describe(find(repository, view, ref)))

    def has(self, step: str) -> bool:
        """Whether a checkpoint on the live line has this step name."""
        step = checked_name(step, "A step's name")

        def read(repository: Repository, view: View) -> Commit | None:
            return lookup.newest_with_step(repository.line(view), view.objects, step)

        return self._read(read, may_be_missing=True) is not None

    def log(self, ref: Ref | None = None, *, all: bool = False) -> Iterator[Checkpoint]:
        """The live line, or the line up to `ref`, newest first. `all` adds the abandoned lines."""
        if all:
            return map(describe, self._read(lambda repository, view: log.everything(view)))
        self.checkpoint(ref)
        return self._lazily(map(describe, log.walk(self._repository, ref)))

    def diff(
        self,
        a: Ref | None = None,
        b: Ref | None = None,
        *,
        path: StatePath | None = None,
        ignore: Sequence[str] = (),
    ) -> Diff:
        """What changed from `a` to `b`; with one ref, in that step; with none, in the last."""
        keys = full_path(path)

        def read(repository: Repository, view: View) -> Diff:
            new = find(repository, view, a if b is None else b)
            if a is not None and b is not None:
                old: Commit | None = find(repository, view, a)
            else:
                old = view.objects.commit(new.parent) if new.parent else None
            return diff_commits(view.objects, old, new, path=keys, ignore=ignore)

        return self._read(read)

    def bisect(
        self,
        predicate: Predicate,
        *,
        good: Ref | None = None,
        bad: Ref | None = None,
        scan: bool = False,
        repeat: int = 1,
        plain: bool = False,
    ) -> BisectResult:
        """Finds a checkpoint that is bad after a good one, in about log2(n) probes.

        `predicate(state)` is true for good, false for bad, or `SKIP`. A run that goes bad and
        recovers has several such turns: `scan` judges every checkpoint and finds them all.
        `repeat` takes the majority of that many answers.
        """
        self.checkpoint()
        with self._explaining("read"):
            repository = self._repository
            return bisect(repository, predicate, good, bad, scan=scan, repeat=repeat, plain=plain)

    aget = in_thread(get)
    ahas = in_thread(has)
    adiff = in_thread(diff)
    abisect = in_thread(bisect)

    async def alog(self, ref: Ref | None = None, *, all: bool = False) -> list[Checkpoint]:
        """`log` as a list, read in a thread."""
        return await in_thread(lambda: list(self.log(ref, all=all)))()

    @property
    def _repository(self) -> Repository:
        return self.store._saver(self.name).repository

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            with explaining_failures(f"{action} {self.name!r}"):
                yield
        except CorruptedStoreError:
            # Then the next save offers every object again, and so mends those that it holds.
            self.store._saver(self.name).forget()
            raise

    def _read(
        self,
        read: Callable[[Repository, View], T],
        *,
        may_be_missing: bool = False,
        action: str = "read",
    ) -> T:
        def checked(view: View) -> T:
            if not (view.main or may_be_missing):
                raise self.store._missing(self.name)
            return read(repository, view)

        with self._explaining(action):
            repository = self._repository
            return repository.reading(checked)

    def _lazily(self, items: Iterator[T]) -> Iterator[T]:
        with self._explaining("read"):
            yield from items
