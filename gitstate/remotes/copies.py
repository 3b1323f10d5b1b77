"""What a push and a pull share: this machine's copy of an agent, and the remote's."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from gitstate._util.progress import Progress
from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.core.parts import parts_of
from gitstate.errors import CorruptedStoreError, GitStateError, InvalidInputError, RemoteError
from gitstate.remotes import address, naming
from gitstate.remotes.dropped import Dropped
from gitstate.remotes.merging import Merged, Side, merge
from gitstate.remotes.naming import Listing
from gitstate.remotes.transport import RaceError, Remote
from gitstate.repo import branches, refs, remote_state, writer
from gitstate.repo.commits import NotACheckpointError
from gitstate.repo.disk import Disk
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.lock import locked
from gitstate.repo.remote_state import RemoteState
from gitstate.repo.repository import ReadView, Repository, highest_of

T = TypeVar("T")

_ATTEMPTS = 4
_STORE_RECORDS = ".work/remote"


@dataclass
class Local:
    """An agent at one moment, with what it then knew of the remote."""

    repository: Repository
    view: ReadView
    record: RemoteState | None
    prefix: str

    @classmethod
    def of(cls, store: Location, name: str, url: str, listing: Listing, whole_store: bool) -> Local:
        repository = Handle(store, name).repository
        view, record = ReadView(repository.objects, None, {}, 0, b"", None), None
        if repository.exists():
            # Under the lock: with a record newer than the view, a push would rewind the remote.
            with writer.writing(repository, store.lock_timeout) as view:
                record = recorded(repository.disk, url)
        prefix = naming.prefix_of(name)
        is_at_top = record is not None and not record.prefix and bool(listing.branches(""))
        # An empty remote that was given with --all is the store's, whichever agent comes first.
        is_the_stores = not listing.branches("") and _store_url(store) == url
        if not whole_store and (is_at_top or not (listing.prefixes or is_the_stores)):
            prefix = record.prefix if record and not listing.branches("") else ""
        return cls(repository, view, record, prefix)

    @property
    def name(self) -> str:
        return self.repository.name

    @property
    def seen(self) -> RemoteState:
        return self.record if self.record and self.record.prefix == self.prefix else RemoteState()

    @property
    def was_damaged(self) -> bool:
        return not remote_state.damage(self.repository.disk) <= self.seen.damaged

    @property
    def was_rewritten(self) -> bool:
        """Whether a prune or a purge has since taken objects that this view holds."""
        objects = Repository(self.repository.disk.root, self.name).view().objects
        return not all(objects.find(tip) for tip in self.view.branches.values())

    def has_seen(self, listing: Listing) -> bool:
        """Whether the remote is where we left it, and whatever we lack of it we chose to drop."""
        is_whole = not self.was_damaged and self.view.highest >= self.seen.highest
        return listing.branches(self.prefix) == self.seen.branches and is_whole

    def merged(self, ours: Side, theirs: Side) -> Merged:
        return merge(ours, theirs, self.seen, we_were_damaged=self.was_damaged)

    def observed_state(self, theirs: Side, listing: Listing) -> RemoteState:
        tags = {} if self.prefix else listing.tags
        objects = theirs.view.objects
        steps = {
            name
            for name, id in tags.items()
            if self.seen.has_tag(name) or branches.is_step_tag(objects, name, id)
        }
        seen = remote_state.from_view(self.repository.disk, theirs.view, theirs.commits, steps)
        return seen._replace(prefix=self.prefix)


def recorded(disk: Disk, url: str) -> RemoteState | None:
    if found := remote_state.read(disk, url):
        return found
    return remote_state.read(disk, remote_state.ORIGIN) if _is_origin(disk, url) else None


def _is_origin(disk: Disk, url: str) -> bool:
    with suppress(InvalidInputError):
        return address.parse(remote_state.origin_url(disk) or "").url == url
    return False


def remote_side(objects: FetchedObjects, fetched: Listing, local: Local, url: str) -> Side:
    lines = fetched.branches(local.prefix)
    with judging(local.name, url):
        if refs.MAIN not in lines:
            raise CorruptedStoreError("It has no whole branch `main`.")
        abandoned = {ref: tip for ref, tip in lines.items() if ref != refs.MAIN}
        highest = highest_of([objects.commit(tip) for tip in lines.values()])
        side = Side(ReadView(objects, lines[refs.MAIN], abandoned, highest, b"", None))
        parts_of(objects, side.view.head)
        highest = highest_of(list(side.commits.values()))
        side.view = side.view._replace(highest=highest)
        side.dropped = Dropped.read(objects, fetched.notes.get(naming.dropped_ref(local.prefix)))
        return side


@contextmanager
def judging(name: str, url: str) -> Iterator[None]:
    """Around reading what arrived, whose faults are the remote's and not this store's."""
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
    """Starts again where another writer got in the way. `attempt` lists the copies it reads."""
    for number in range(1, _ATTEMPTS):
        read: list[Local] = []
        try:
            return attempt(read)
        except RaceError:
            time.sleep(0.05 * number)
        except (GitStateError, FileNotFoundError):
            if not any(local.was_rewritten for local in read):
                raise
    return attempt([])


def remote_for(
    store: Location,
    name: str | None,
    url: str | os.PathLike[str] | None,
    timeout: float,
    progress: Progress | None,
    interactive: bool,
) -> Remote:
    """At the URL given, else the last one that the agent used, else the store's."""
    if url is None and name is not None:
        disk = Handle(store, name).repository.disk
        url, origin = remote_state.last_url(disk), remote_state.origin_url(disk)
        if url is None or _is_origin(disk, url):
            url = origin  # With any password that its owner had git keep there.
    if url is None:
        url = _store_url(store)
    if url is None:
        whose = "This store" if name is None else f"Agent {name!r}"
        raise InvalidInputError(
            f"{whose} has no remote yet. Give its URL, which is then remembered."
        )
    return Remote(address.parse(url), timeout, progress or (lambda line: None), interactive)


def _store_url(store: Location) -> str | None:
    return remote_state.last_url(Disk(str(store.path / _STORE_RECORDS)))


def remember_for_store(store: Location, url: str) -> None:
    disk = Disk(str(store.path / _STORE_RECORDS))
    if remote_state.last_url(disk) != url:
        Disk(str(store.path)).make_folder(_STORE_RECORDS)
        with locked(disk, "lock", store.lock_timeout):
            remote_state.remember_url(disk, url)
