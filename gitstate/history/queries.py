"""The read-only half of `Agent`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from gitstate._util.names import checked_name
from gitstate._util.threads import in_thread
from gitstate._util.times import parse_time
from gitstate.core import reading
from gitstate.core.checkpoint import Checkpoint, Ref, find
from gitstate.core.handle import Handle
from gitstate.core.parts import MEMORY, StatePath, full_path
from gitstate.encoding.deserializing import Unknown
from gitstate.history import log
from gitstate.history.changes import Diff
from gitstate.history.log import LogEntry
from gitstate.history.steps import diff_commits, ignored_paths
from gitstate.repo import lookup
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

if TYPE_CHECKING:
    from gitstate.history.bisect import BisectResult, OnProbe, Predicate
    from gitstate.history.blame import Origin, Revision
    from gitstate.history.divergence import Divergence

T = TypeVar("T")
When = datetime | timedelta | str


class LogFilters(TypedDict, total=False):
    grep: str | None
    step: str | None
    since: When | None
    until: When | None
    path: StatePath | None


class AgentQueries:
    """The questions that an agent answers. None of them writes, or waits for a writer.

    The rarer ones import their modules when asked, so that a command starts quickly.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.name = handle.name

    @property
    def path(self) -> Path:
        """The bare repository, for `git --git-dir`."""
        return Path(self._handle.repository.disk.root)

    @property
    def head(self) -> Checkpoint | None:
        """The newest checkpoint of the live line, if there is one."""
        return self._handle.head()

    def get(
        self,
        path: StatePath,
        ref: Ref | None = None,
        *,
        plain: bool = False,
        unknown: Unknown | None = None,
        last: int | None = None,
    ) -> Any:
        """One value of a state, such as `memory.plan.budget`, without reading the rest.

        With `last` the value is a list, and only that many items are read from its end.
        """
        return reading.get(self._handle, path, ref, plain, unknown, last)

    def checkpoint(self, ref: Ref | None = None) -> Checkpoint:
        """The checkpoint that `ref` means, without its state."""
        return self._handle.checkpoint(ref)

    def has(self, step: str) -> bool:
        """Whether a checkpoint on the live line has this step name."""
        step = checked_name(step, "A step's name")

        def read(repository: Repository, view: ReadView) -> Commit | None:
            return lookup.newest_with_step(repository.commit_index(view), view.objects, step)

        return self._handle.read(read, may_be_missing=True) is not None

    def log(
        self, ref: Ref | None = None, *, all: bool = False, **filters: Unpack[LogFilters]
    ) -> Iterator[Checkpoint]:
        """The live line, or the line up to `ref`, newest first. `all` adds the abandoned lines.

        `step` keeps those of one name, in which `*` is any text; `since` and `until` take a time
        or an age such as "2h"; `path` keeps those that changed it; and `grep` those where the
        text entered or left the state, or the value at `path`.
        """
        self.checkpoint(ref)
        with self._handle.explaining("read"):
            return self._lazily(
                log.checkpoints(self._handle.repository, ref, all, _filter(**filters))
            )

    def log_entries(
        self, ref: Ref | None = None, *, all: bool = False, **filters: Unpack[LogFilters]
    ) -> Iterator[LogEntry]:
        """`log`, with what each step changed in a few words."""
        self.checkpoint(ref)
        with self._handle.explaining("read"):
            return self._lazily(log.entries(self._handle.repository, ref, all, _filter(**filters)))

    def diff(
        self,
        a: Ref | None = None,
        b: Ref | None = None,
        *,
        against: AgentQueries | str | None = None,
        path: StatePath | None = None,
        ignore: str | Sequence[StatePath] = (),
    ) -> Diff:
        """What changed from `a` to `b`; with one ref, in that step; with none, in the last.

        With `against`, `b` is a checkpoint of that agent; it defaults to `a`, and `a` to the
        newest. `ignore` leaves out paths, with `*` for any key, or a single key at any depth.
        """
        keys, ignored = full_path(path), ignored_paths(ignore)

        def read(repository: Repository, view: ReadView) -> Diff:
            new = find(repository, view, a if b is None else b)
            old = log.parent_of(view, new) if a is None or b is None else find(repository, view, a)
            return diff_commits(view.objects, old, new, path=keys, ignore=ignored)

        def read_both(
            repository: Repository, view: ReadView, other: Repository, its: ReadView
        ) -> Diff:
            old, new = find(repository, view, a), find(other, its, a if b is None else b)
            return diff_commits(
                view.objects, old, new, new_source=its.objects, path=keys, ignore=ignored
            )

        return self._handle.read(read) if against is None else self._read_with(against, read_both)

    def divergence(
        self,
        other: AgentQueries | str,
        *,
        path: StatePath | None = None,
        ignore: str | Sequence[StatePath] = (),
    ) -> Divergence | None:
        """The first step at which the states of two runs differ; None if they never do."""
        from gitstate.history.divergence import first_divergence

        keys, ignored = full_path(path), ignored_paths(ignore)

        def read(
            repository: Repository, view: ReadView, other: Repository, its: ReadView
        ) -> Divergence | None:
            runs = (
                (view.objects, repository.commit_index(view)),
                (its.objects, other.commit_index(its)),
            )
            return first_divergence(*runs, keys, ignored)

        return self._read_with(other, read)

    def blame(self, path: StatePath, ref: Ref | None = None) -> list[Revision]:
        """Each checkpoint up to `ref` that changed the value at `path`, newest first."""
        from gitstate.history.blame import revisions

        keys = full_path(path) or (MEMORY,)
        self.checkpoint(ref)
        with self._handle.explaining("read"):
            return revisions(self._handle.repository, keys, ref, self.get)

    def blame_entries(self, path: StatePath, ref: Ref | None = None) -> list[Origin]:
        """Each entry of a dict or a list, with the checkpoint that last wrote it.

        An item that only shifted or moved keeps its writer.
        """
        from gitstate.history.blame import origins

        keys = full_path(path) or (MEMORY,)
        return self._handle.read(lambda repository, view: origins(repository, view, keys, ref))

    def bisect(
        self,
        predicate: Predicate,
        *,
        good: Ref | None = None,
        bad: Ref | None = None,
        scan: bool = False,
        repeat: int = 1,
        plain: bool = False,
        on_probe: OnProbe | None = None,
    ) -> BisectResult:
        """Finds a checkpoint that is bad after a good one, in about log2(n) probes.

        `predicate(state)` is true for good, false for bad, or `SKIP`. A run that goes bad and
        recovers has several such turns: `scan` judges every checkpoint and finds them all.
        `repeat` takes the majority of that many answers. `on_probe(checkpoint, verdict)` hears
        of each checkpoint as it is judged "good", "bad" or "skip".
        """
        from gitstate.history.bisect import bisect

        self.checkpoint()
        with self._handle.explaining("read"):
            return bisect(
                self._handle.repository,
                predicate,
                good,
                bad,
                scan=scan,
                repeat=repeat,
                plain=plain,
                on_probe=on_probe,
            )

    aget = in_thread(get)
    ahas = in_thread(has)
    adiff = in_thread(diff)
    ablame = in_thread(blame)
    abisect = in_thread(bisect)

    async def alog(
        self, ref: Ref | None = None, *, all: bool = False, **filters: Unpack[LogFilters]
    ) -> list[Checkpoint]:
        """`log` as a list, read in a thread."""
        return await in_thread(lambda: list(self.log(ref, all=all, **filters)))()

    def _read_with(
        self,
        other: AgentQueries | str,
        read: Callable[[Repository, ReadView, Repository, ReadView], T],
    ) -> T:
        first = self._handle
        second = other._handle if isinstance(other, AgentQueries) else Handle(first.location, other)
        return first.read(lambda *ours: second.read(lambda *theirs: read(*ours, *theirs)))

    def _lazily(self, items: Iterator[T]) -> Iterator[T]:
        with self._handle.explaining("read"):
            yield from items


def _filter(
    grep: str | None = None,
    step: str | None = None,
    since: When | None = None,
    until: When | None = None,
    path: StatePath | None = None,
) -> log.Filter:
    return log.Filter(
        grep,
        None if step is None else checked_name(step, "A step's name"),
        None if since is None else parse_time(since),
        None if until is None else parse_time(until),
        full_path(path),
    )
