"""Where effects fall in a history: at which checkpoint, and which ones a restore goes back past."""

import logging
from itertools import takewhile

from gitstate.core import effects
from gitstate.core.checkpoint import Ref, find
from gitstate.core.effects import Effect
from gitstate.core.handle import Handle
from gitstate.errors import CorruptedStoreError
from gitstate.repo import ledger, ledger_recovery
from gitstate.repo.commits import Commit
from gitstate.repo.ledger import Entry
from gitstate.repo.repository import ReadView, Repository

_logger = logging.getLogger("gitstate")


class EffectsByStep:
    """Reads the ledger's folders once, and an entry only when its checkpoint is asked for."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._ids: dict[int, list[bytes]] | None = None
        self._generation = b""

    def at(self, view: ReadView, commit: Commit) -> tuple[Effect, ...]:
        """Those that started while it was the newest. The first has those before it too."""
        try:
            return self._at(view, commit)
        except CorruptedStoreError as error:
            if self._repository.refresh().generation != view.generation:
                raise  # A prune took what was being read, and the reader starts again.
            _logger.warning("Effects are left out. %s", error)
            self._ids, self._generation = {}, view.generation
            return ()

    def _at(self, view: ReadView, commit: Commit) -> tuple[Effect, ...]:
        numbers = (0, 1) if commit.number == 1 else (commit.number,)
        if self._ids is None or view.generation != self._generation:  # A prune may take old ones.
            self._ids, self._generation = self._read_names(), view.generation
        if not (ids := [id for number in numbers for id in self._ids.get(number, ())]):
            return ()
        entries = effects.read_entries(ledger_recovery.current(self._repository), ids)
        own = [entry for entry in entries if entry.saved in (None, commit.time)]
        return tuple(effects.describe(self._repository, entry) for entry in own)

    def _read_names(self) -> dict[int, list[bytes]]:
        ids: dict[int, list[bytes]] = {}
        for path, id in ledger_recovery.current(self._repository).files():
            if ledger.slot_of(path):
                ids.setdefault(ledger.number_of(path), []).append(id)
        return ids


def listed(handle: Handle, after: Ref | None) -> list[Effect]:
    def read(repository: Repository, view: ReadView) -> list[Effect]:
        if after is None:
            entries = effects.listed(repository)
        else:
            entries = _passed(repository, view, find(repository, view, after))
        return [effects.describe(repository, entry) for entry in entries]

    return handle.read(read, may_be_missing=after is None)


def _passed(repository: Repository, view: ReadView, target: Commit) -> list[Entry]:
    """The effects of `main` that the state at `target` knows nothing of."""
    if not (view.head and ledger_recovery.current(repository).tip):
        return []
    objects, live = view.objects, repository.commit_index(view)
    joined = list(takewhile(lambda c: live.position_of(c) is None, objects.ancestry(target.id)))
    fork_id = joined[-1].parent if joined else target.id
    fork = objects.commit(fork_id) if fork_id else None
    left = list(takewhile(lambda c: c.id != fork_id, objects.ancestry(view.main)))
    low, high = fork.number if fork else 1, view.head.number
    times = {commit.number: commit.time for commit in left}
    others = {commit.number for commit in repository.abandoned_commits(view)}

    def is_passed(entry: Entry) -> bool:
        if fork and entry.number == fork.number:
            if entry.saved not in (None, fork.time):
                return False
            # Two lines start here, and an effect belongs to the first that was saved after it.
            theirs = joined[-1].time if joined and entry.time <= joined[-1].time else None
            return theirs is None or bool(left and entry.time <= left[-1].time < theirs)
        if entry.number in times:
            return entry.saved in (None, times[entry.number])
        return entry.number not in others  # Its checkpoint was pruned.

    return list(filter(is_passed, effects.listed(repository, lambda n: low <= n <= high)))
