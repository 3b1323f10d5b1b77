"""Finding where a run turned from good to bad. It only reads, so the agent may be running."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Final, Literal

from gitstate._util.objects import Source
from gitstate.core.checkpoint import Checkpoint, Ref, State, describe, find, read_state
from gitstate.encoding.deserializing import Unknown
from gitstate.errors import BisectError, InvalidInputError
from gitstate.history.diff import Diff
from gitstate.history.steps import diff_commits
from gitstate.repo import lookup
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository


class Skip(enum.Enum):
    SKIP = "skip"

    def __repr__(self) -> str:
        return "SKIP"


SKIP: Final = Skip.SKIP
"""What a predicate returns for a checkpoint that it can't judge."""

Predicate = Callable[[State], object]
Shortcut = Callable[[Source, Commit], bool]
Outcome = Literal["found", "never-bad", "bad-from-start", "inconclusive"]
OnProbe = Callable[[Checkpoint, Literal["good", "bad", "skip"]], object]


@dataclass(frozen=True)
class Judge:
    """A predicate that tells the search what it needs."""

    predicate: Predicate
    plain: bool = False
    unknown: Unknown | None = None
    start: Callable[[Source, Iterable[Commit]], int] | None = None
    """Given the line, oldest first: the place before which a state is neither good nor bad."""
    shortcut: Callable[[], Shortcut] | None = None
    """Makes, for one search, a function with the same answers that need not load each state."""

    def __call__(self, state: State) -> object:
        return self.predicate(state)


@dataclass(frozen=True)
class Turn:
    """Two judged checkpoints that disagree, with only skipped ones between them."""

    before: Checkpoint
    after: Checkpoint
    to: Literal["good", "bad"]

    def __repr__(self) -> str:
        return f"<Turn to {self.to} at @{self.after.number} {self.after.step!r}>"


@dataclass(frozen=True)
class BisectResult:
    outcome: Outcome
    first_bad: Checkpoint | None
    last_good: Checkpoint | None
    diff: Diff | None
    """What changed from `last_good` to `first_bad`."""
    probes: int
    """How many checkpoints were judged."""
    skipped: tuple[Checkpoint, ...] = ()
    """Checkpoints just before `first_bad` that could not be judged: any may be the real first."""
    turns: tuple[Turn, ...] = ()
    """From a scan, every turn between good and bad."""

    def __repr__(self) -> str:
        where = f" at @{bad.number} {bad.step!r}" if (bad := self.first_bad) else ""
        return f"<BisectResult {self.outcome}{where}, {self.probes} probes>"


def bisect(
    repository: Repository,
    predicate: Predicate,
    good: Ref | None,
    bad: Ref | None,
    *,
    scan: bool,
    repeat: int,
    plain: bool,
    on_probe: OnProbe | None,
) -> BisectResult:
    if not callable(predicate):
        raise InvalidInputError(
            f"The predicate is a function of a state, such as good_if(...), not {predicate!r}."
        )
    if type(repeat) is not int or repeat < 1 or repeat % 2 == 0:
        raise InvalidInputError(f"repeat must be odd, so that a majority exists, not {repeat!r}.")
    judge = predicate if isinstance(predicate, Judge) else Judge(predicate)

    def span(view: ReadView) -> tuple[CommitIndex, int]:
        line, start = _range(repository, view, good, bad)
        if judge.start and good is None:
            commits = (view.objects.commit(line.id(place)) for place in range(len(line)))
            start = judge.start(view.objects, commits)
        return line, start

    line, start = repository.reading(span)
    judge = replace(judge, plain=plain or judge.plain)
    search = _Search(repository, line, judge, repeat, on_probe)
    places = range(start, len(line))
    return search.scan(places) if scan else search.halve(places)


def _range(
    repository: Repository, view: ReadView, good: Ref | None, bad: Ref | None
) -> tuple[CommitIndex, int]:
    last = find(repository, view, bad)
    line = repository.commit_index(view).leading_to(last.id, view.objects)
    if good is None:
        return line, 0
    first = find(repository, view, good)
    start = line.position_of(first)
    if start is None or first.id == last.id:
        raise InvalidInputError(
            f"The good checkpoint, @{first.number}, does not come before the bad one, "
            f"@{last.number}, on one line. Swap them, or choose an earlier good one."
        )
    return line, start


class _Search:
    def __init__(
        self,
        repository: Repository,
        line: CommitIndex,
        predicate: Judge,
        repeat: int,
        on_probe: OnProbe | None,
    ) -> None:
        self._repository, self._line, self._on_probe = repository, line, on_probe
        self._predicate, self._repeat = predicate, repeat
        self._shortcut = predicate.shortcut() if predicate.shortcut else None
        self._verdicts: dict[int, bool | None] = {}
        self._checkpoints: dict[int, Checkpoint] = {}

    def halve(self, places: range) -> BisectResult:
        low, high = self._first_judged(places), self._first_judged(reversed(places))
        if low is None or high is None:
            return self._result(places, None, None)
        if not self._verdicts[low]:
            return self._result(places, None, low)
        if self._verdicts[high]:
            return self._result(places, high, None)
        while (middle := self._first_judged(_outwards(low, high))) is not None:
            low, high = (middle, high) if self._verdicts[middle] else (low, middle)
        return self._result(places, low, high)

    def scan(self, places: range) -> BisectResult:
        judged = [place for place in places if self._judge(place) is not None]
        turns = tuple(
            Turn(self._checkpoints[a], self._checkpoints[b], "good" if self._verdicts[b] else "bad")
            for a, b in pairwise(judged)
            if self._verdicts[a] != self._verdicts[b]
        )
        bad = next((place for place in judged if not self._verdicts[place]), None)
        good = max((place for place in judged if bad is None or place < bad), default=None)
        return self._result(places, good, bad, turns)

    def _result(
        self, places: range, good: int | None, bad: int | None, turns: tuple[Turn, ...] = ()
    ) -> BisectResult:
        after_good = places.start if good is None else good + 1
        between = range(after_good, places.stop if bad is None else bad)
        skipped = tuple(self._checkpoints[place] for place in between)
        outcome: Outcome = "found"
        if bad is None:
            outcome = "inconclusive" if good is None else "never-bad"
        elif good is None:
            outcome = "bad-from-start"
        elif skipped:
            outcome = "inconclusive"

        def changes(view: ReadView) -> Diff | None:
            if good is None or bad is None:
                return None
            return diff_commits(view.objects, self._commit(view, good), self._commit(view, bad))

        return BisectResult(
            outcome,
            None if bad is None else self._checkpoints[bad],
            None if good is None else self._checkpoints[good],
            self._repository.reading(changes),
            len(self._verdicts),
            skipped,
            turns,
        )

    def _first_judged(self, places: Iterable[int]) -> int | None:
        return next((place for place in places if self._judge(place) is not None), None)

    def _judge(self, place: int) -> bool | None:
        if place not in self._verdicts:
            votes: list[bool | None] = []
            while len(votes) < self._repeat and not _has_majority(votes, self._repeat):
                votes.append(self._ask(place))
            good, bad = votes.count(True), votes.count(False)
            self._verdicts[place] = None if good == bad else good > bad
            if self._on_probe:
                checkpoint = self._checkpoints[place]
                self._on_probe(
                    checkpoint, "skip" if good == bad else "good" if good > bad else "bad"
                )
        return self._verdicts[place]

    def _ask(self, place: int) -> bool | None:
        def load(view: ReadView) -> State | bool:
            commit = self._commit(view, place)
            self._checkpoints[place] = describe(commit)
            if self._shortcut:
                return self._shortcut(view.objects, commit)
            judge = self._predicate
            return read_state(view.objects, commit, plain=judge.plain, unknown=judge.unknown)

        state = self._repository.reading(load)
        if isinstance(state, bool):
            return state
        checkpoint = self._checkpoints[place]
        try:
            answer = self._predicate(state)
            if hasattr(answer, "__await__"):
                getattr(answer, "close", bool)()
                raise TypeError("the predicate is async; give a plain function")
            return None if answer is SKIP else bool(answer)
        except BisectError:
            raise
        except Exception as error:
            raise BisectError(
                f"The search stopped at @{checkpoint.number} {checkpoint.step!r}, where the "
                f"predicate raised {type(error).__name__}: {error}. Return SKIP for a checkpoint "
                "that it can't judge.",
                checkpoint,
            ) from error

    def _commit(self, view: ReadView, place: int) -> Commit:
        repository, id = self._repository, self._line.id(place)
        number = self._line.number(place)
        commit = lookup.by_number(repository, view, number)
        # A prune since we began changes ids; two lines with one number are told apart by them.
        return (
            commit if commit.id == id else lookup.by_commit_id(repository, view, id.hex()) or commit
        )


def _has_majority(votes: list[bool | None], repeat: int) -> bool:
    return any(votes.count(verdict) > repeat // 2 for verdict in (True, False))


def _outwards(low: int, high: int) -> Iterable[int]:
    """The places between the two, from the middle out, in ever finer steps.

    Checkpoints that can't be judged come in runs, and this leaves a run in few probes.
    """
    middle, step = (low + high) // 2, high - low
    while step:
        for distance in range(0, high - low, step):
            yield from (
                place for place in (middle + distance, middle - distance) if low < place < high
            )
        step //= 2
