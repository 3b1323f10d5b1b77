"""The read-only half of `Agent`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from gitstate._util.names import checked_name
from gitstate._util.threads import in_thread
from gitstate.core import reading
from gitstate.core.checkpoint import Checkpoint, Ref
from gitstate.core.handle import Handle
from gitstate.core.parts import MEMORY, StatePath
from gitstate.encoding.deserializing import Unknown
from gitstate.history import log, steps
from gitstate.history.changes import Diff
from gitstate.history.diff import noise_of
from gitstate.history.log import Log, LogEntry, LogFilters
from gitstate.repo import lookup
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

if TYPE_CHECKING:
    from gitstate.history.bisect import BisectResult, OnProbe, Predicate
    from gitstate.history.blame import Origin, Revision
    from gitstate.history.divergence import Divergence


class AgentQueries:
    """The questions that an agent answers. None of them writes, or waits for a writer.

    The rarer ones import their modules when asked, so that a command starts quickly.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.name = handle.name

    @property
    def path(self) -> Path:
        """The bare repository, for `git --git-dir`. A database's cache is brought up to date."""
        with self._handle.explaining("read"), self._handle.repository.fetched():
            return Path(self._handle.repository.disk.root)

    @property
    def head(self) -> Checkpoint | None:
        """The newest checkpoint on `main`, if there is one."""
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

        `files:src/a.py` gives a file's bytes, and `files:src` the names of a folder's files.
        With `last` the value is a list, and only that many items are read from its end.
        """
        return reading.get(self._handle, path, ref, plain, unknown, last)

    def checkpoint(self, ref: Ref | None = None) -> Checkpoint:
        """The checkpoint that `ref` means, without its state."""
        return self._handle.checkpoint(ref)

    def has(self, step: str) -> bool:
        """Whether a checkpoint on `main` has this step name."""
        step = checked_name(step, "A step's name")

        def read(repository: Repository, view: ReadView) -> Commit | None:
            return lookup.newest_with_step(repository.commit_index(view), view.objects, step)

        return self._handle.read(read, may_be_missing=True) is not None

    def log(
        self, ref: Ref | None = None, *, all: bool = False, **filters: Unpack[LogFilters]
    ) -> Log[Checkpoint]:
        """The checkpoints on `main`, or up to `ref`, newest first. `all` adds abandoned branches.

        `step` keeps those of one name, in which `*` is any text; `since` and `until` take a time
        or an age such as "2h"; `path` keeps those that changed it; and `grep` those where the
        text entered or left the run, or the value at `path`. `limit` is the most to list.
        """
        return log.checkpoints(self._handle, ref, all, filters)

    def log_entries(
        self, ref: Ref | None = None, *, all: bool = False, **filters: Unpack[LogFilters]
    ) -> Log[LogEntry]:
        """`log`, with what each step did in a few words."""
        return log.entries(self._handle, ref, all, filters)

    def diff(
        self,
        a: Ref | None = None,
        b: Ref | None = None,
        *,
        against: AgentQueries | str | None = None,
        path: StatePath | None = None,
        ignore: str | Sequence[StatePath] = (),
        ignore_order: bool = False,
        tolerance: float | None = None,
    ) -> Diff:
        """What changed from `a` to `b`; with one ref, in that step; with none, in the last.

        With `against`, `b` is a checkpoint of that agent; it defaults to `a`, and `a` to the
        newest. `ignore` leaves out paths, with `*` for any key, or a single key at any depth.
        `ignore_order` overlooks the order of items and keys. Numbers that are at most
        `tolerance` apart count as equal.
        """
        other = None if against is None else self._handle_of(against)
        keys = reading.keys_of(path, self._handle, other)
        ignored = steps.ignored_paths(ignore, self._handle, other)
        return steps.diff(
            self._handle, a, b, other, keys, ignored, noise_of(ignore_order, tolerance, ignored)
        )

    def divergence(
        self,
        other: AgentQueries | str,
        *,
        path: StatePath | None = None,
        ignore: str | Sequence[StatePath] = (),
        ignore_order: bool = False,
        tolerance: float | None = None,
    ) -> Divergence | None:
        """The first step at which the states of two runs differ; None if they never do."""
        from gitstate.history.divergence import first_divergence

        both = self._handle, self._handle_of(other)
        keys, ignored = reading.keys_of(path, *both), steps.ignored_paths(ignore, *both)
        return first_divergence(*both, keys, ignored, noise_of(ignore_order, tolerance, ignored))

    def blame(
        self, path: StatePath, ref: Ref | None = None, *, details: bool = False
    ) -> list[Revision]:
        """Each checkpoint up to `ref` that changed the value at `path`, newest first.

        `details` reads a LangGraph thread as its nodes saw it: a `DeltaChannel` by key, and at a
        subgraph's step that subgraph's state. It also names the subgraph's step behind a value.
        """
        from gitstate.history.blame import revisions

        keys = reading.keys_of(path, self._handle) or (MEMORY,)
        return revisions(self._handle, keys, ref, details)

    def blame_entries(
        self, path: StatePath, ref: Ref | None = None, *, details: bool = False
    ) -> list[Origin]:
        """Each entry of a dict or a list, or line of a file, with the step that last wrote it.

        An item that only shifted or moved keeps its writer. `details` is as in `blame`.
        """
        from gitstate.history.blame import origins

        keys = reading.keys_of(path, self._handle) or (MEMORY,)
        return self._handle.read(partial(origins, path=keys, ref=ref, details=details))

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
            repository = self._handle.repository
            return bisect(repository, predicate, good, bad, scan, repeat, plain, on_probe)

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

    def _handle_of(self, other: AgentQueries | str) -> Handle:
        if isinstance(other, AgentQueries):
            return other._handle
        return Handle(self._handle.location, other)


def handle_of(agent: AgentQueries) -> Handle:
    """The core's handle, for the parts of gitstate that work below `Agent`. Not public."""
    return agent._handle
