"""Deleting an agent everywhere: recording it, sending it to a remote, and honouring it."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from gitstate.core import agents
from gitstate.core.deletions import ANY_FORK, Deletion, Deletions
from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.errors import ConflictError, CorruptedStoreError
from gitstate.remotes import copies, naming, urls
from gitstate.remotes.copies import Fetched, Local
from gitstate.remotes.naming import Listing
from gitstate.remotes.reports import PushReport
from gitstate.remotes.transport import RaceError, Remote
from gitstate.repo import branches, names, refs, remote_state, removals
from gitstate.repo.commits import fingerprint, write_message
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.gitobjects import Batch
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.quarantine import Quarantine, open_quarantine
from gitstate.repo.removals import Removals
from gitstate.repo.repository import ReadView

_logger = logging.getLogger("gitstate")


def delete_everywhere(handle: Handle) -> None:
    """Records the deletion first, so that a kill leaves it to the next pull or delete."""

    def record() -> None:
        view, disk = handle.repository.reading(lambda view: view), handle.repository.disk
        if not view.main and remote_state.last_url(disk):
            raise ConflictError(
                f"{handle.name!r} has no checkpoint left here by which to know its copies, so "
                "nothing was deleted. Pull it, and delete it again."
            )
        removed = removals.read(view.objects, removals.tip_of(handle.repository, view))
        facts = [*_uids(view), *(line for line in removed if " " not in line)]
        # Stock git clones no record of removals. It comes with the first push or pull.
        is_new_clone = remote_state.origin_url(disk) and not remote_state.last_url(disk)
        facts += [ANY_FORK] if is_new_clone else removed.of_kind("fork")
        name = names.escape(handle.name)
        Deletions(handle.location).create(name, Removals(facts), urls.of_agent(handle))

    agents.delete(handle, everywhere=record)


def was_deleted(store: Location, name: str | None) -> bool:
    """Whether the store knows of a deletion: of an agent with this name, or of any."""
    return bool(Deletions(store).keys(name and names.escape(name)))


def pending_urls(store: Location, name: str | None) -> list[str]:
    """The remotes that have not heard of a deletion: of this agent, or of any."""
    deletions = Deletions(store)
    keys = deletions.keys(name and names.escape(name))
    return list(dict.fromkeys(url for key in keys for url in deletions.pending_urls(key)))


def send(store: Location, name: str | None, remote: Remote) -> list[PushReport]:
    """Takes the deleted agents off a remote, and leaves the deletions there for other copies."""
    stored = Deletions(store)
    if not (keys := stored.keys(name and names.escape(name))):
        return []
    pending = [key for key in keys if remote.url in stored.pending_urls(key)]
    reports = copies.retrying(lambda _: _send(store, name, remote, keys if name else pending, keys))
    for key in pending:
        stored.mark_sent(key, remote.url)
    return reports


def _send(
    store: Location, name: str | None, remote: Remote, own_keys: list[str], keys: list[str]
) -> list[PushReport]:
    """A remote for one agent hears only of its own deletion, which is among `own_keys`."""
    stored, batch, reports = Deletions(store), Batch(), []
    with open_quarantine(str(store.path)) as quarantine:
        listing = Listing(remote.list_refs(quarantine))
        if listing.branches("") and not listing.prefixes:
            keys_by_prefix, unsent = {"": own_keys}, set()
        else:
            prefixes = {naming.prefix_of(name)} & {*listing.prefixes} if name else listing.prefixes
            keys_by_prefix = {each: stored.keys(naming.escaped_name(each)) for each in prefixes}
            unsent = set(keys) - listing.deletions
        candidates = {
            prefix: [stored.read(key) for key in found]
            for prefix, found in keys_by_prefix.items()
            if found and not _is_known_namesake(store, name, remote, listing, prefix)
        }
        updates: dict[str, bytes | None] = {
            naming.DELETIONS + key: write_message(batch, stored.read(key).text) for key in unsent
        }
        for prefix, agent, view, deletion in _deleted(remote, quarantine, listing, candidates):
            updates |= _erasure(listing, view.objects, prefix, deletion, batch)
            shown, dropped = agent or name or "", len(view.commits())
            reports.append(PushReport(shown, remote.url, None, 0, dropped, True, deleted=True))
        if updates:
            quarantine.add(batch.objects)
            remote.push(quarantine, listing.refs, updates)
        elif any(remote.url in stored.pending_urls(each.key) for each in candidates.get("", ())):
            _logger.warning("%s now holds another agent, such as a fork. It stays.", remote.url)
    return reports


def _is_known_namesake(
    store: Location, name: str | None, remote: Remote, listing: Listing, prefix: str
) -> bool:
    """Whether the remote holds this store's new agent of the name, which saves fetching it."""
    if not (name := name or naming.agent_at(prefix)):
        return False
    local = Local.of(Handle(store, name), remote.url, listing, whole_store=bool(prefix))
    return local.has_seen(listing) and not KnownDeletions(store, remote, listing).covering(local)


def _deleted(
    remote: Remote, quarantine: Quarantine, listing: Listing, deletions: dict[str, list[Deletion]]
) -> Iterator[tuple[str, str | None, ReadView, Deletion]]:
    """The prefix, name, history and deletion of each agent that is deleted, and no namesake."""
    if not deletions:
        return
    fetched = Listing(remote.fetch(quarantine, listing.patterns(deletions)))
    objects = FetchedObjects(quarantine)
    for prefix, candidates in deletions.items():
        if fetched.branches(prefix) != listing.branches(prefix):
            raise RaceError(f"Others kept pushing to {remote.url}. Push again.")
        if not branches.is_checkpoint(objects, fetched.branches(prefix).get(refs.MAIN, b"")):
            continue  # A host's first README, say.
        name_commit = fetched.refs.get(prefix + naming.NAME_BRANCH)
        name = naming.agent_at(prefix) or naming.read_name(objects, prefix, name_commit)
        with copies.blaming_remote(name or "the deleted agent", remote.url):
            view = copies.remote_view(objects, fetched, prefix)
            record = removals.read(objects, view.removals)
            if not prefix:  # No name says whose history this is. A fork may have taken it over.
                candidates = [c for c in candidates if c.forks(record) >= record.of_kind("fork")]
            deletion = _covering(candidates, view, record)
        if deletion:
            yield prefix, name, view, deletion


def _erasure(
    listing: Listing, objects: ObjectStore, prefix: str, deletion: Deletion, batch: Batch
) -> dict[str, bytes | None]:
    """The updates that take an agent off the remote, and leave its deletion there."""
    gone = [naming.remote_ref(prefix, ref) for ref in (*listing.branches(prefix), refs.EFFECTS)]
    gone += [naming.note(prefix, n) for n in (naming.REMOVALS, naming.LAST_PUSH, naming.DROPPED)]
    commit = write_message(batch, deletion.text)
    updates: dict[str, bytes | None] = {naming.DELETIONS + deletion.key: commit}
    if prefix:
        gone.append(prefix + naming.NAME_BRANCH)
    else:
        gone += [tag for tag, id in listing.tags.items() if branches.is_step_tag(objects, tag, id)]
        updates[refs.MAIN] = commit
    return {ref: None for ref in gone if ref in listing.refs} | updates


def _uids(view: ReadView) -> Iterator[str]:
    """Reads the history only once the first is asked for."""
    yield from map(removals.uid, view.commits().values())


def _covering(deletions: Iterable[Deletion], view: ReadView, record: Removals) -> Deletion | None:
    return next((each for each in deletions if each.covers(_uids(view), record)), None)


class KnownDeletions:
    """The deletions that a store or a remote has. The remote's are fetched when first needed."""

    def __init__(self, store: Location, remote: Remote, listing: Listing) -> None:
        self._store, self._remote, self._listing = store, remote, listing
        self._stored = Deletions(store)
        self._fetched: dict[str, Deletion] | None = None

    def covering(self, local: Local) -> Deletion | None:
        """The deletion of this very agent, if there is one."""
        if not local.view.main:
            return None
        listing, named, others = self._listing, self._of_name(local.name), []
        # The copies of a remote for one agent may have any name, and so may their forks.
        if listing.is_deleted or (local.remembered and not local.remembered.prefix):
            others = self._unheard(listing.deletions, listing.deletions_of(local.name))
        if not (named or others):
            return None
        record = removals.read(local.view.objects, local.removals_tip)
        others = [each for each in others if each.forks(record) == record.of_kind("fork")]
        return _covering(named + others, local.view, record)

    def covers_remote(self, fetched: Fetched) -> bool:
        """Whether what the remote holds in an agent's place is a deleted agent."""
        if not (deletions := self._of_name(fetched.local.name)):
            return False
        view = fetched.view()
        with fetched.reading():
            return bool(_covering(deletions, view, removals.read(view.objects, view.removals)))

    def keep(self, name: str | None) -> None:
        """Stores the remote's, of this name or of any, so that they hold at other remotes too."""
        listed = self._listing.deletions_of(name) if name else self._listing.deletions
        for deletion in self._unheard(listed, self._stored.keys(name and names.escape(name))):
            if any(deletion.checkpoints):  # An unreadable one would stand in for the real one.
                self._stored.add(deletion)

    def honour(self, local: Local, deletion: Deletion) -> bool:
        """Deletes the agent here, unless it has saves that the deletion does not account for."""
        deletion = deletion.for_name(name := names.escape(local.name))
        if deletion.key not in self._stored.keys(name):
            self._stored.add(deletion)
        if any(
            removals.uid(commit) not in deletion.checkpoints
            and (
                commit.time > deletion.time
                or fingerprint(commit) not in local.last_seen.fingerprints
            )
            for commit in local.view.commits().values()
        ):
            return False

        def confirm() -> None:
            if local.repository.reading(lambda view: view.highest) != local.view.highest:
                raise RaceError(f"{local.name!r} was saved to as it was pulled. Pull again.")

        agents.delete(local.handle, everywhere=confirm)
        return True

    def _of_name(self, name: str) -> list[Deletion]:
        stored = self._stored.keys(names.escape(name))
        unheard = self._unheard(self._listing.deletions_of(name), stored)
        return [*map(self._stored.read, stored), *unheard]

    def _unheard(self, listed: Collection[str], known: Collection[str]) -> list[Deletion]:
        return [self._fetch()[key] for key in sorted({*listed} - {*known})]

    def _fetch(self) -> dict[str, Deletion]:
        if self._fetched is None:
            with open_quarantine(str(self._store.path)) as quarantine:
                found = self._remote.fetch(quarantine, [naming.DELETIONS + "*"])
                objects, self._fetched = FetchedObjects(quarantine), {}
                for key in self._listing.deletions:
                    text = b""
                    with suppress(CorruptedStoreError):
                        text = naming.read_message(objects, found.get(naming.DELETIONS + key))
                    self._fetched[key] = Deletion.parse(key, text)
        return self._fetched
