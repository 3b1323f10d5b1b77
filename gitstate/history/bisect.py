"""Finding where a run turned from good to bad. It only reads, so the agent may be running."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Final, Literal

from gitstate.core.checkpoint import Checkpoint, Ref, State, describe, find, read_state
from gitstate.encoding.deserializing import Unknown
from gitstate.errors import BisectError, InvalidInputError
from gitstate.history.changes import Diff
from gitstate.history.steps import diff_commits
from gitstate.repo import lookup
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import ReadView, Repository


class Skip(enum.Enum):
    SKIP = "skip"

    def __repr__(self) -> str:
        return "SKIP"


SKIP: Final = Skip.SKIP
"""What a predicate returns for a checkpoint that it can't judge."""

Predicate = Callable[[State], object]
Shortcut = Callable[[ObjectStore, Commit], bool]
Outcome = Literal["found", "never-bad", "bad-from-start", "inconclusive"]
Verdict = Literal["good", "bad", "skip"]
OnProbe = Callable[[Checkpoint, Verdict], object]


@dataclass(frozen=True)
class Judge:
    """A predicate, with how to load states for it and ways to speed the search up."""

    predicate: Predicate
    plain: bool = False
    unknown: Unknown | None = None
    start: Callable[[ObjectStore, Iterable[Commit]], int] | None = None
    """Given the branch's commits, oldest first, finds the position at which the search begins."""
    shortcut: Callable[[], Shortcut] | None = None
    """Called once a search. Its result answers as the predicate does, without loading states."""
    trace: Callable[[ObjectStore, Commit, int, bool], Commit | None] | None = None
    """Finds `BisectResult.first_seen`, from the last commit, the lowest number and its verdict."""

    def __call__(self, state: State) -> object:
        return self.predicate(state)


@dataclass(frozen=True)
class Turn:
    """A change between good and bad: two checkpoints with only skipped ones between them."""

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
    first_seen: Checkpoint | None = None
    """For `bad_if_contains`: a subgraph's step or an error that had the text before any state."""

    def __repr__(self) -> str:
        where = f" at @{bad.number} {bad.step!r}" if (bad := self.first_bad) else ""
        return f"<BisectResult {self.outcome}{where}, {self.probes} probes>"


def bisect(
    repository: Repository,
    predicate: Predicate,
    good: Ref | None,
    bad: Ref | None,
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
        branch, start = _range(repository, view, good, bad)
        if judge.start and good is None:
            commits = (view.objects.commit(branch.id(position)) for position in range(len(branch)))
            start = judge.start(view.objects, commits)
        return branch, start

    branch, start = repository.reading(span)
    judge = replace(judge, plain=plain or judge.plain)
    search = _Bisection(repository, branch, judge, repeat, on_probe)
    positions = range(start, len(branch))
    return search.scan(positions) if scan else search.binary_search(positions)


def _range(
    repository: Repository, view: ReadView, good: Ref | None, bad: Ref | None
) -> tuple[CommitIndex, int]:
    last = find(repository, view, bad)
    branch = repository.commit_index(view).leading_to(last.id, view.objects)
    if good is None:
        return branch, 0
    first = find(repository, view, good)
    start = branch.position_of(first)
    if start is None or first.id == last.id:
        raise InvalidInputError(
            f"The good checkpoint, @{first.number}, does not come before the bad one, "
            f"@{last.number}, on one line. Swap them, or choose an earlier good one."
        )
    return branch, start


class _Bisection:
    def __init__(
        self,
        repository: Repository,
        branch: CommitIndex,
        predicate: Judge,
        repeat: int,
        on_probe: OnProbe | None,
    ) -> None:
        self._repository, self._branch, self._on_probe = repository, branch, on_probe
        self._predicate, self._repeat = predicate, repeat
        self._shortcut = predicate.shortcut() if predicate.shortcut else None
        self._verdicts: dict[int, bool | None] = {}
        self._checkpoints: dict[int, Checkpoint] = {}

    def binary_search(self, positions: range) -> BisectResult:
        low, high = self._first_judged(positions), self._first_judged(reversed(positions))
        if low is None or high is None:
            return self._result(positions, None, None)
        if not self._verdicts[low]:
            return self._result(positions, None, low)
        if self._verdicts[high]:
            return self._result(positions, high, None)
        while (middle := self._first_judged(_middle_out(low, high))) is not None:
            low, high = (middle, high) if self._verdicts[middle] else (low, middle)
        return self._result(positions, low, high)

    def scan(self, positions: range) -> BisectResult:
        judged = [position for position in positions if self._judge(position) is not None]
        turns = tuple(
            Turn(self._checkpoints[a], self._checkpoints[b], "good" if self._verdicts[b] else "bad")
            for a, b in pairwise(judged)
            if self._verdicts[a] != self._verdicts[b]
        )
        bad = next((position for position in judged if not self._verdicts[position]), None)
        good = max((position for position in judged if bad is None or position < bad), default=None)
        return self._result(positions, good, bad, turns)

    def _result(
        self, positions: range, good: int | None, bad: int | None, turns: tuple[Turn, ...] = ()
    ) -> BisectResult:
        after_good = positions.start if good is None else good + 1
        between = range(after_good, positions.stop if bad is None else bad)
        skipped = tuple(self._checkpoints[position] for position in between)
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

        def first_seen(view: ReadView) -> Checkpoint | None:
            if not (trace := self._predicate.trace):
                return None
            last = self._commit(view, positions[-1] if bad is None else bad)
            found = trace(view.objects, last, self._branch.number(positions[0]), bad is not None)
            return describe(found) if found else None

        return BisectResult(
            outcome,
            None if bad is None else self._checkpoints[bad],
            None if good is None else self._checkpoints[good],
            self._repository.reading(changes),
            len(self._verdicts),
            skipped,
            turns,
            self._repository.reading(first_seen),
        )

    def _first_judged(self, positions: Iterable[int]) -> int | None:
        return next((position for position in positions if self._judge(position) is not None), None)

    def _judge(self, position: int) -> bool | None:
        if position not in self._verdicts:
            votes: list[bool | None] = []
            good = bad = 0
            while len(votes) < self._repeat and max(good, bad) <= self._repeat // 2:
                votes.append(self._ask(position))
                good, bad = votes.count(True), votes.count(False)
            self._verdicts[position] = None if good == bad else good > bad
            if self._on_probe:
                verdict: Verdict = "skip" if good == bad else "good" if good > bad else "bad"
                self._on_probe(self._checkpoints[position], verdict)
        return self._verdicts[position]

    def _ask(self, position: int) -> bool | None:
        def load(view: ReadView) -> State | bool:
            commit = self._commit(view, position)
            self._checkpoints[position] = describe(commit)
            if self._shortcut:
                return self._shortcut(view.objects, commit)
            judge = self._predicate
            return read_state(view.objects, commit, plain=judge.plain, unknown=judge.unknown)

        state = self._repository.reading(load)
        if isinstance(state, bool):
            return state
        checkpoint = self._checkpoints[position]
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

    def _commit(self, view: ReadView, position: int) -> Commit:
        repository, id = self._repository, self._branch.id(position)
        number = self._branch.number(position)
        commit = lookup.by_number(repository, view, number)
        # Two branches can have the same number, so prefer the id, unless a prune has changed it.
        return (
            commit if commit.id == id else lookup.by_commit_id(repository, view, id.hex()) or commit
        )


def _middle_out(low: int, high: int) -> Iterable[int]:
    """The positions between the two, from the middle out, in ever finer steps.

    Checkpoints that can't be judged tend to be adjacent, and this gets past them in few probes.
    """
    middle, step = (low + high) // 2, high - low
    while step:
        for distance in range(0, high - low, step):
            yield from (
                position
                for position in (middle + distance, middle - distance)
                if low < position < high
            )
        step //= 2
