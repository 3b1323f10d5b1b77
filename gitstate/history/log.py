"""Walking a history, newest first, and choosing checkpoints from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Literal, TypedDict, TypeVar

from gitstate._util.names import checked_name
from gitstate._util.paths import Wildcard, is_file_path, step_matches
from gitstate._util.times import parse_time
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find
from gitstate.core.handle import Handle
from gitstate.core.parts import StatePath
from gitstate.core.reading import keys_of
from gitstate.history.files import Side, diff_files
from gitstate.history.search import SearchText
from gitstate.history.shallow_diff import are_equal
from gitstate.history.steps import PathReader, parent_of
from gitstate.history.summary import summarize
from gitstate.history.tracing import Move, Tracer
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

if TYPE_CHECKING:
    from gitstate.core.effects import Effect

T = TypeVar("T")
When = datetime | timedelta | str
_Visit = Callable[[ReadView, Commit], T | None]

# Pages grow from one checkpoint, so that taking a few reads only a few.
MAX_PAGE_SIZE = 16


@dataclass(frozen=True)
class LogEntry:
    """A checkpoint, and what its step did."""

    checkpoint: Checkpoint
    parent: Checkpoint | None
    summary: str
    """The step's change in a few words, for people: the wording may change."""
    abandoned: bool
    grep: Literal["entered", "left"] | None = None
    """What the text that was looked for did at this step."""
    effects: "tuple[Effect, ...]" = ()
    """The calls that `once` started while this was the newest checkpoint."""
    files: tuple[str, ...] = ()
    """The names of the files that the step changed. A renamed one has its new name."""

    def __repr__(self) -> str:
        return f"<LogEntry @{self.checkpoint.number} {self.checkpoint.step!r}: {self.summary}>"


class LogFilters(TypedDict, total=False):
    grep: str | None
    step: str | None
    since: When | None
    until: When | None
    path: StatePath | None


class _Filter:
    """Which checkpoints a log lists. The cheap tests come first."""

    def __init__(
        self,
        handle: Handle,
        grep: str | None = None,
        step: str | None = None,
        since: When | None = None,
        until: When | None = None,
        path: StatePath | None = None,
    ) -> None:
        self._step = None if step is None else checked_name(step, "A step's name")
        self._since = None if since is None else parse_time(since)
        self._until = None if until is None else parse_time(until)
        self.path = path = keys_of(path, handle)
        self._tracer = None if grep is None else Tracer(SearchText(grep), path)
        self.move: Move | None = None
        """What the text that is looked for did at the last checkpoint that matched."""
        self._reader = PathReader(path) if path else None

    def matches(self, view: ReadView, commit: Commit) -> bool:
        if (
            (self._step is not None and not step_matches(Wildcard(self._step), commit.step))
            or (self._since and commit.time < self._since)
            or (self._until and commit.time > self._until)
        ):
            return False
        objects = view.objects
        if self._tracer:
            self.move = self._tracer.move_at(objects, commit, view.head or commit)
            return self.move is not None
        if is_file_path(self.path):
            sides = Side.of(objects, parent_of(view, commit)), Side.of(objects, commit)
            return sides[0].at(self.path[1]) != sides[1].at(self.path[1])
        if self._reader:
            return not are_equal(
                *self._reader.before_and_after(objects, commit, parent_of(view, commit))
            )
        return True


def checkpoints(
    handle: Handle, ref: Ref | None, all: bool, filters: LogFilters
) -> Iterator[Checkpoint]:
    filter = _Filter(handle, **filters)

    def visit(view: ReadView, commit: Commit) -> Checkpoint | None:
        return describe(commit) if filter.matches(view, commit) else None

    return walk(handle, ref, visit, all)


def entries(handle: Handle, ref: Ref | None, all: bool, filters: LogFilters) -> Iterator[LogEntry]:
    filter = _Filter(handle, **filters)
    with handle.explaining("read"):
        repository = handle.repository
        repository.view()
        effects = None
        if repository.may_have_effects():
            from gitstate.history.effects import EffectsByStep

            effects = EffectsByStep(repository)

    def visit(view: ReadView, commit: Commit) -> LogEntry | None:
        if not filter.matches(view, commit):
            return None
        parent = parent_of(view, commit)
        sides = Side.of(view.objects, parent), Side.of(view.objects, commit)
        files = diff_files(*sides, filter.path)
        return LogEntry(
            describe(commit),
            describe(parent) if parent else None,
            summarize(view.objects, parent, commit, filter.path, files),
            (all or ref is not None) and repository.commit_index(view).position_of(commit) is None,
            filter.move,
            files=tuple(change.path[1] for change in files),
            effects=effects.at(view, commit) if effects else (),
        )

    return walk(handle, ref, visit, all)


def walk(handle: Handle, ref: Ref | None, visit: _Visit[T], all: bool = False) -> Iterator[T]:
    """Calls `visit` on `ref` and its ancestors, or on `all` branches, and yields each result.

    None is left out. It reads a page at a time, and after a prune goes on with what is left.
    """

    def start(repository: Repository, view: ReadView) -> list[Commit]:
        others = view.branches.values() if all else ()
        return [find(repository, view, ref), *map(view.objects.commit, others)]

    return _pages(handle, handle.read(start), visit, all)


def _pages(
    handle: Handle, waiting: list[Commit], visit: _Visit[T], all_branches: bool
) -> Iterator[T]:
    repository, size = handle.repository, 1

    def next_page(view: ReadView) -> tuple[list[T], list[Commit]]:
        tips = waiting
        if not all(view.objects.find(commit.id) for commit in tips):
            tips = _tips_after_prune(repository, view, max(c.number for c in tips), all_branches)
        ahead, page = {commit.id: commit for commit in tips}, []
        for _ in range(size):
            if not ahead:
                break
            commit = ahead.pop(max(ahead, key=lambda id: ahead[id].number))
            if (found := visit(view, commit)) is not None:
                page.append(found)
            ancestors = view.objects.ancestry(commit.id)
            next(ancestors)
            if parent := next(ancestors, None):
                ahead[parent.id] = parent
        return page, list(ahead.values())

    while waiting:
        with handle.explaining("read"):
            page, waiting = repository.reading(next_page)
        yield from page
        size = min(2 * size, MAX_PAGE_SIZE)


def _tips_after_prune(
    repository: Repository, view: ReadView, highest: int, all_branches: bool
) -> list[Commit]:
    """The newest checkpoint of each branch that is numbered `highest` or lower."""
    tips = []
    for tip in view.branches.values() if all_branches else [view.main]:
        branch = repository.commit_index(view).leading_to(tip, view.objects)
        if count := branch.count_below(highest + 1):
            tips.append(view.objects.commit(branch.id(count - 1)))
    return tips
