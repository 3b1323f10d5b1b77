"""What a push and a pull share: this machine's copy of an agent, and the remote's."""

import errno
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from gitstate.core.handle import Handle
from gitstate.core.parts import parts_of
from gitstate.errors import CorruptedStoreError, GitStateError, RemoteError
from gitstate.redaction import scanning
from gitstate.remotes import naming, unrecorded, urls
from gitstate.remotes.merging import Merged, Side, match, merge
from gitstate.remotes.naming import Listing
from gitstate.remotes.transport import RaceError, Remote
from gitstate.repo import branches, ledger_recovery, refs, remote_state, removals, writer
from gitstate.repo.commits import POSITION_DIGEST, NotACheckpointError, fingerprint
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger import Ledger
from gitstate.repo.quarantine import Quarantine
from gitstate.repo.remote_state import RemoteState
from gitstate.repo.repository import ReadView, Repository, highest_of

T = TypeVar("T")

_MAX_ATTEMPTS = 4
# Git looks for each object in every repository that it borrows from, so it gets only so many.
_MAX_BORROWED = 32


@dataclass(eq=False)
class Local:
    """An agent at one moment, with what it then knew of the remote."""

    handle: Handle
    repository: Repository
    view: ReadView
    removals_tip: bytes | None
    remembered: RemoteState | None
    """What the remote held at the last push or pull, under whichever prefix."""
    prefix: str
    ledger: Ledger = field(default_factory=lambda: Ledger(lambda id: None, None))

    @classmethod
    def of(cls, handle: Handle, url: str, listing: Listing, whole_store: bool) -> "Local":
        repository, prefix = handle.repository, naming.prefix_of(handle.name)
        repository.keep_for(handle)
        if not repository.exists():
            local = cls(handle, repository, ReadView(repository.objects), None, None, prefix)
        else:
            view = repository.reading(lambda view: view)
            lags = view.main_file != view.main and repository.backlog
            if lags or view.is_from_files or ledger_recovery.is_in_doubt(repository):
                recover(handle, repository)
            # In this order: with a state that is newer than the view, a push would undo a pull.
            state, view = urls.recorded(repository.disk, url), repository.view()
            local = cls(handle, repository, view, removals.tip_of(repository, view), state, prefix)
            # After the view, so that no checkpoint is sent without the effects before it.
            local.ledger = Ledger(repository.objects.find, ledger_recovery.to_copy(repository))
        if not whole_store:
            state, has_top = local.remembered, bool(listing.branches(""))
            # An empty remote that was given with --all is the store's, whichever agent comes first.
            is_the_stores = not has_top and urls.of_store(handle.location) == url
            if (state and not state.prefix and has_top) or not (listing.prefixes or is_the_stores):
                local.prefix = state.prefix if state and not has_top else ""
        return local

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def last_seen(self) -> RemoteState:
        """What the remote then held under this prefix. Empty if that is not known."""
        state = self.remembered
        return state if state and state.prefix == self.prefix else RemoteState()

    @property
    def was_damaged(self) -> bool:
        return not remote_state.damage(self.repository.disk) <= self.last_seen.damaged

    @property
    def is_intact(self) -> bool:
        """Whether all that this copy lacks of what it saw on the remote was removed on purpose."""
        return self.view.highest >= self.last_seen.highest and not self.was_damaged

    @property
    def was_rewritten(self) -> bool:
        """Whether a prune, a purge or a delete has since taken objects that this view holds."""
        objects = Repository(self.repository.disk.root, self.name).view().objects
        tips = filter(None, [*self.view.branches.values(), self.removals_tip, self.ledger.tip])
        return not all(map(objects.find, tips))

    @property
    def has_new_removals(self) -> bool:
        return naming.removals_commit(self.removals_tip) != self.last_seen.removals

    def has_seen(self, listing: Listing) -> bool:
        """Whether the remote is as this copy last saw it, and has nothing that this copy lost."""
        prefix, seen = self.prefix, self.last_seen
        there = listing.branches(prefix), listing.removals(prefix), listing.effects(prefix)
        if there != (seen.branches, seen.removals, seen.effects) or self.ledger.losses:
            return False
        return self.is_intact and _lacks_only_removed(self)

    def state_of(self, view: ReadView, prints: Iterable[bytes], listing: Listing) -> RemoteState:
        """What to remember of a remote that holds this view."""
        steps = {
            name
            for name, id in ({} if self.prefix else listing.tags).items()
            if self.last_seen.has_tag(name) or branches.is_step_tag(view.objects, name, id)
        }
        state = remote_state.from_view(self.repository.disk, view, prints, steps)
        return state._replace(prefix=self.prefix, removals=naming.removals_commit(view.removals))


class Fetched(NamedTuple):
    """The remote's copy of one agent, as it arrived in the quarantine."""

    local: Local
    url: str
    quarantine: Quarantine
    objects: FetchedObjects
    listing: Listing

    def reading(self) -> AbstractContextManager[None]:
        return blaming_remote(self.local.name, self.url)

    def view(self) -> ReadView:
        with self.reading():
            return remote_view(self.objects, self.listing, self.local.prefix)

    def ledger(self) -> Ledger:
        with self.reading():
            return Ledger(self.objects.find, self.listing.effects(self.local.prefix))


class Comparison:
    """This copy and the remote's, side by side."""

    def __init__(self, fetched: Fetched) -> None:
        self.local, self._fetched = (local := fetched.local), fetched
        self.ours = Side(local.view, local.removals_tip)
        fetched.objects.parsed, view = self.ours.by_id, fetched.view()
        with fetched.reading():
            self.theirs = Side(view, view.removals)
        self.theirs.view = view._replace(highest=highest_of(list(self.theirs.by_id.values())))
        match(self.ours, self.theirs)
        note = fetched.listing.refs.get(naming.note(local.prefix, naming.DROPPED))
        last_seen = local.last_seen if local.is_intact else RemoteState()
        with fetched.reading():
            found = unrecorded.removals(self.ours, self.theirs, note, last_seen)
        self.unrecorded_prunes, self.unrecorded_purges = found
        if self.theirs.redacted:
            match(self.ours, self.theirs)

    def read_ours_again(self, view: ReadView) -> None:
        self.ours = Side(view, removals.tip_of(self.local.repository, view))
        self.local.ledger = ledger_recovery.current(self.local.repository)
        match(self.ours, self.theirs)

    @property
    def unheard_purges(self) -> set[str]:
        """This copy's purges that the remote does not know of."""
        return self.ours.purges - self.theirs.purges

    def state_of_remote(self, listing: Listing) -> RemoteState:
        prints = map(fingerprint, self.theirs.by_id.values())
        return self.local.state_of(self.theirs.view, prints, listing)

    def merged(self) -> Merged:
        seen, was_damaged = self.local.last_seen, self.local.was_damaged
        return merge(self.ours, self.theirs, seen, self.unrecorded_prunes, was_damaged)

    def purged_texts_here(self) -> dict[str, str]:
        """The texts that the remote has purged and this copy holds, by their line in the record."""
        ours, theirs, clean = self.ours, self.theirs, set(self.theirs.fingerprints.values())
        commits = [
            c for id, c in ours.by_id.items() if c.labels or ours.fingerprints[id] not in clean
        ]
        repository, purges = self.local.repository, theirs.purges - ours.purges
        effects = (entry for _, entry in self.local.ledger.entries())
        return scanning.find_purged(purges, ours.view.objects, commits, repository.disk, effects)

    def united_removals(self, batch: Batch, more: Iterable[str] = ()) -> bytes | None:
        """Adds to the batch a record with the facts of both sides, and returns its tip."""
        ours, theirs, objects = self.ours, self.theirs, self.theirs.view.objects
        facts = [*ours.removals, *sorted(self.unrecorded_prunes), *more]
        missing = [fact for fact in facts if fact not in theirs.removals]
        if all(fact in ours.removals for fact in (*theirs.removals, *missing)) and missing:
            return ours.removals_tip
        tip = theirs.removals_tip
        if tip == ours.removals_tip and not missing:
            return tip
        with self._fetched.reading():
            if missing:
                tip = removals.extend(batch, objects, tip, missing)

            def read(id: bytes) -> tuple[int, bytes]:
                return batch.objects.get(id) or objects.read(id)

            for id in objects.reachable(filter(None, [tip]), read=read):
                batch.objects[id] = read(id)
        return tip


def _lacks_only_removed(local: Local) -> bool:
    """Whether this copy's own prunes and purges account for what it lacks of the remote."""
    view, seen = local.view, local.last_seen
    if holds_all(view, seen):
        return True
    # A copy that fell back, as to a backup, gives its numbers out a second time.
    positions = {known[POSITION_DIGEST] for known in seen.fingerprints}
    return local.has_new_removals and all(
        commit.number > seen.highest or fingerprint(commit)[POSITION_DIGEST] in positions
        for commit in view.commits().values()
    )


def holds_all(view: ReadView, before: RemoteState) -> bool:
    """Whether the remote's very commits are all still here."""
    objects, tips = view.objects, set(view.branches.values())
    return all(
        tip in tips or (objects.find(tip) and branches.contains(objects, tips, objects.commit(tip)))
        for tip in before.branches.values()
    )


def remote_view(objects: FetchedObjects, fetched: Listing, prefix: str) -> ReadView:
    abandoned = dict(fetched.branches(prefix))
    if not (main := abandoned.pop(refs.MAIN, None)):
        raise CorruptedStoreError("It has no branch `main`.")
    highest = highest_of([objects.commit(tip) for tip in (main, *abandoned.values())])
    parts_of(objects, objects.commit(main))
    record = naming.removals_tree(objects, fetched, prefix)
    return ReadView(objects, main, abandoned, highest, removals=record)


def lend(quarantine: Quarantine, agents: Collection[Local]) -> list[Local]:
    """Lets git read the largest of these agents in place, and returns those."""
    existing = [local for local in agents if local.view.main]
    if len(existing) > _MAX_BORROWED:
        existing.sort(key=lambda local: -sum(pack.size() for pack in local.view.objects.packs()))
    lent = [local for local in existing[:_MAX_BORROWED] if recover(local.handle, local.repository)]
    quarantine.borrow(local.repository.disk for local in lent)
    return lent


def fetch(
    remote: Remote, quarantine: Quarantine, listing: Listing, agents: Collection[Local]
) -> Iterator[Fetched]:
    """Fetches the remote's copies of these agents."""
    if not agents:
        return
    lent = [local.view.objects for local in lend(quarantine, agents)]
    fetched = Listing(
        remote.fetch(quarantine, listing.patterns([local.prefix for local in agents]))
    )
    for local in agents:
        if not fetched.branches(local.prefix):
            raise RaceError(f"{local.name!r} left {remote.url} as it was read. Try again.")
        objects = FetchedObjects(quarantine, local.view.objects if local.view.main else None, lent)
        yield Fetched(local, remote.url, quarantine, objects, fetched)


def recover(handle: Handle, repository: Repository) -> bool:
    """Brings git's own files up to date, for stock git to read. False in a read-only store."""
    with unless_read_only(), writer.writing(repository, handle.location.lock_timeout):
        return True
    return False


@contextmanager
def unless_read_only() -> Iterator[None]:
    """Around bookkeeping that a push can do without."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


@contextmanager
def blaming_remote(name: str, url: str) -> Iterator[None]:
    """Around reading what was fetched: a fault there is the remote's, and not this store's."""
    try:
        yield
    except NotACheckpointError:
        raise RemoteError(
            f"{url} holds commits that gitstate did not write, such as a host's first README, "
            f"where {name!r} would be. Nothing was changed. Use an empty repository."
        ) from None
    except CorruptedStoreError as error:
        raise RemoteError(
            f"What {url} holds for {name!r} is not a whole gitstate history, so nothing was "
            "changed. Push a sound copy to an empty repository, and use that."
        ) from error


def retrying(attempt: Callable[[list[Local]], T]) -> T:
    """Starts again if another writer got in the way. `attempt` lists the copies that it reads."""
    for number in range(1, _MAX_ATTEMPTS):
        read: list[Local] = []
        try:
            return attempt(read)
        except RaceError:
            time.sleep(0.05 * number)
        except (GitStateError, FileNotFoundError):
            if not any(local.was_rewritten for local in read):
                raise
    return attempt([])
