"""Walking a history, newest first, and choosing checkpoints from it."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from gitstate._util.names import checked_name
from gitstate._util.paths import Wildcard, is_file_path, step_matches
from gitstate._util.times import parse_time
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find
from gitstate.core.graphs import Subgraphs, place_of
from gitstate.core.handle import Handle
from gitstate.core.parts import StatePath
from gitstate.core.reading import keys_of
from gitstate.core.stops import Stop, answer_at, stops
from gitstate.errors import InvalidInputError
from gitstate.history.files import Side, diff_files
from gitstate.history.readers import ByKeyReader, PathReader, is_inside_channel, pair_in_detail
from gitstate.history.search import SearchText
from gitstate.history.shallow_diff import are_equal
from gitstate.history.steps import parent_of
from gitstate.history.summary import Summary, one_row, stored_pairs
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
NO_CHANGE = "no change"
_MAX_ANSWER_LENGTH = 60


@dataclass(frozen=True)
class LogEntry:
    """A checkpoint, and what its step did."""

    checkpoint: Checkpoint
    parent: Checkpoint | None
    summary: str
    """The change to the stored state in a few words, for people: the wording may change."""
    abandoned: bool
    grep: Move | None = None
    """What the text that was looked for did at this step."""
    effects: "tuple[Effect, ...]" = ()
    """The calls that `once` started while this was the newest checkpoint."""
    files: tuple[str, ...] = ()
    """The names of the files that the step changed. A renamed one has its new name."""
    description: str = ""
    """What happened, as `gitstate log` says it: with tool calls, errors and subgraphs' changes."""
    stops: tuple[Stop, ...] = ()
    """The errors and the questions that the step recorded."""
    subgraph: tuple[str, ...] = ()
    """For a step inside a LangGraph subgraph, the nodes that lead to it."""

    def __repr__(self) -> str:
        said = self.description or self.summary
        return f"<LogEntry @{self.checkpoint.number} {self.checkpoint.step!r}: {said}>"


class Log(Iterator[T]):
    """An iterator that a notebook, or `print`, shows as a table. Showing it uses none of it up."""

    def __init__(self, items: Iterator[T], entries: Callable[[], Iterator[LogEntry]]) -> None:
        self._items, self._entries = items, entries

    def __next__(self) -> T:
        return next(self._items)

    def close(self) -> None:
        self._items = iter(())

    def __str__(self) -> str:
        from gitstate.history.notebook import log_text

        return log_text(self._entries())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from gitstate.history.notebook import log_html

        return log_html(self._entries())


class LogFilters(TypedDict, total=False):
    grep: str | None
    step: str | None
    since: When | None
    until: When | None
    path: StatePath | None
    limit: int | None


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
        limit: int | None = None,
    ) -> None:
        if limit is not None and not (type(limit) is int and limit >= 0):
            raise InvalidInputError(f"limit is {limit!r}. Give how many to list, as in 20.")
        self.limit = None if limit is None else min(limit, sys.maxsize)
        self._step = None if step is None else checked_name(step, "A step's name")
        self._since = None if since is None else parse_time(since)
        self._until = None if until is None else parse_time(until)
        self.path = path = keys_of(path, handle)
        self._tracer = None if grep is None else Tracer(SearchText(grep), path)
        self.move: Move | None = None
        """What the text that is looked for did at the last checkpoint that matched."""
        self._reader = PathReader(path) if path else None
        self._by_key = ByKeyReader(path) if path and is_inside_channel(path) else None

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
            reader = self._by_key if self._by_key and place_of(commit) else self._reader
            return not are_equal(*reader.before_and_after(objects, commit, parent_of(view, commit)))
        return True


def checkpoints(handle: Handle, ref: Ref | None, all: bool, filters: LogFilters) -> Log[Checkpoint]:
    filter = _filter_of("log", handle, filters)

    def visit(view: ReadView, commit: Commit) -> Checkpoint | None:
        return describe(commit) if filter.matches(view, commit) else None

    found = islice(walk(handle, ref, visit, all), filter.limit)
    return Log(found, lambda: _entries(handle, ref, all, filter))


def entries(handle: Handle, ref: Ref | None, all: bool, filters: LogFilters) -> Log[LogEntry]:
    filter = _filter_of("log_entries", handle, filters)
    return Log(_entries(handle, ref, all, filter), lambda: _entries(handle, ref, all, filter))


def _filter_of(method: str, handle: Handle, filters: LogFilters) -> _Filter:
    for name in filters.keys() - LogFilters.__optional_keys__:
        raise TypeError(
            f"{method}() got an unexpected keyword argument {name!r}. It takes ref, all, "
            f"{', '.join(LogFilters.__annotations__)}."
        )
    return _Filter(handle, **filters)


def _entries(handle: Handle, ref: Ref | None, all: bool, filter: _Filter) -> Iterator[LogEntry]:
    subgraphs_in = lru_cache(maxsize=1)(Subgraphs)
    with handle.explaining("read"):
        repository = handle.repository
        effects = None
        if repository.reading(lambda view: repository.may_have_effects()):
            from gitstate.history.effects import EffectsByStep

            effects = EffectsByStep(repository)

    def visit(view: ReadView, commit: Commit) -> LogEntry | None:
        if not filter.matches(view, commit):
            return None
        parent = parent_of(view, commit)
        sides = Side.of(view.objects, parent), Side.of(view.objects, commit)
        files = diff_files(*sides, filter.path)
        summary = Summary(stored_pairs(view.objects, parent, commit, filter.path), files)
        place, stopped = place_of(commit), stops(view.objects, commit)
        detail = place and pair_in_detail(subgraphs_in(view.objects), parent, commit, filter.path)
        change = (Summary([detail], files) if detail else summary).text(calls=True)
        answer = answer_at(view.objects, commit, parent)
        return LogEntry(
            describe(commit),
            describe(parent) if parent else None,
            summary.text() or NO_CHANGE,
            (all or ref is not None) and repository.commit_index(view).position_of(commit) is None,
            filter.move,
            files=tuple(change.path[1] for change in files),
            effects=effects.at(view, commit) if effects else (),
            description=_description(commit.step, answer, stopped, change),
            stops=stopped,
            subgraph=place.subgraph if place else (),
        )

    return islice(walk(handle, ref, visit, all), filter.limit)


def _description(step: str, answer: str, stopped: tuple[Stop, ...], change: str) -> str:
    said = [f"resumed with {one_row(answer, _MAX_ANSWER_LENGTH)}"] if answer else []
    for stop in sorted(stopped, key=lambda stop: (stop.kind, stop.is_cancellation)):
        is_named = step.startswith(f"{stop.where}:__")
        said.append(one_row(str(replace(stop, node="", subgraph=()) if is_named else stop)))
    return "; ".join(filter(None, [*dict.fromkeys(said), change])) or NO_CHANGE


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
