"""Walking a history, newest first, and choosing checkpoints from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeVar

from gitstate._util.objects import Source
from gitstate._util.paths import Wildcard, step_matches
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find
from gitstate.core.parts import Keys
from gitstate.history.search import Search, SearchText
from gitstate.history.steps import PathReader, are_equal
from gitstate.history.summary import summarize
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

T = TypeVar("T")

# Pages grow from one checkpoint, so that taking a few reads only a few.
_LARGEST_PAGE = 16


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

    def __repr__(self) -> str:
        return f"<LogEntry @{self.checkpoint.number} {self.checkpoint.step!r}: {self.summary}>"


class Filter:
    """Which checkpoints a log lists. The cheap tests come first."""

    def __init__(
        self,
        grep: str | None,
        step: str | None,
        since: datetime | None,
        until: datetime | None,
        path: Keys,
    ) -> None:
        self.path = path
        self._step, self._since, self._until = step, since, until
        self._search = None if grep is None else Search(SearchText(grep), path)
        self._reader = PathReader(path) if path else None

    def passes(self, view: ReadView, commit: Commit) -> bool:
        if (
            (self._step is not None and not step_matches(Wildcard(self._step), commit.step))
            or (self._since and commit.time < self._since)
            or (self._until and commit.time > self._until)
        ):
            return False
        objects = view.objects
        if self._search:
            after = self._search.holds(objects, commit)
            return after != self._search.holds(objects, parent_of(view, commit))
        if self._reader:
            return not are_equal(*self._reader.around(objects, commit, parent_of(view, commit)))
        return True

    def crossing(self, source: Source, commit: Commit) -> Literal["entered", "left"] | None:
        if self._search is None:
            return None
        return "entered" if self._search.holds(source, commit) else "left"


def checkpoints(
    repository: Repository, ref: Ref | None, all: bool, chosen: Filter
) -> Iterator[Checkpoint]:
    def look(view: ReadView, commit: Commit) -> Checkpoint | None:
        return describe(commit) if chosen.passes(view, commit) else None

    return walk(repository, ref, look, all=all)


def entries(
    repository: Repository, ref: Ref | None, all: bool, chosen: Filter
) -> Iterator[LogEntry]:
    def look(view: ReadView, commit: Commit) -> LogEntry | None:
        if not chosen.passes(view, commit):
            return None
        parent = parent_of(view, commit)
        return LogEntry(
            describe(commit),
            describe(parent) if parent else None,
            summarize(view.objects, parent, commit, chosen.path),
            (all or ref is not None) and repository.commit_index(view).position_of(commit) is None,
            chosen.crossing(view.objects, commit),
        )

    return walk(repository, ref, look, all=all)


def parent_of(view: ReadView, commit: Commit) -> Commit | None:
    return view.objects.commit(commit.parent) if commit.parent else None


def walk(
    repository: Repository,
    ref: Ref | None,
    look: Callable[[ReadView, Commit], T | None],
    *,
    all: bool = False,
) -> Iterator[T]:
    """What `look` finds in a checkpoint and those before it, or in those of every line.

    It reads a page at a time. After a prune it goes on with the checkpoints that are left.
    """

    def start(view: ReadView) -> list[Commit]:
        others = view.branches.values() if all else ()
        return [find(repository, view, ref), *map(view.objects.commit, others)]

    return _pages(repository, repository.reading(start), look, all)


def _pages(
    repository: Repository,
    waiting: list[Commit],
    look: Callable[[ReadView, Commit], T | None],
    every_line: bool,
) -> Iterator[T]:
    size = 1

    def next_page(view: ReadView) -> tuple[list[T], list[Commit]]:
        tips = waiting
        if not all(view.objects.find(commit.id) for commit in tips):
            tips = _left_by_prune(repository, view, max(c.number for c in tips), every_line)
        ahead, page = {commit.id: commit for commit in tips}, []
        for _ in range(size):
            if not ahead:
                break
            commit = ahead.pop(max(ahead, key=lambda id: ahead[id].number))
            if (found := look(view, commit)) is not None:
                page.append(found)
            ancestors = view.objects.ancestry(commit.id)
            next(ancestors)
            if parent := next(ancestors, None):
                ahead[parent.id] = parent
        return page, list(ahead.values())

    while waiting:
        page, waiting = repository.reading(next_page)
        yield from page
        size = min(2 * size, _LARGEST_PAGE)


def _left_by_prune(
    repository: Repository, view: ReadView, highest: int, every_line: bool
) -> list[Commit]:
    """The newest checkpoint of each line that is numbered `highest` or lower."""
    tips = []
    for tip in view.branches.values() if every_line else [view.main]:
        line = repository.commit_index(view).leading_to(tip, view.objects)
        if count := line.count_below(highest + 1):
            tips.append(view.objects.commit(line.id(count - 1)))
    return tips
