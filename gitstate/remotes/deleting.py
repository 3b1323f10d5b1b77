"""Deleting an agent everywhere: recording it, sending it to a remote, and honouring it."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from gitstate.core import agents
from gitstate.core.deletions import Deletion, Deletions
from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.errors import CorruptedStoreError
from gitstate.remotes import copies, naming, urls
from gitstate.remotes.copies import Local
from gitstate.remotes.merging import Side
from gitstate.remotes.naming import Listing
from gitstate.remotes.reports import PushReport
from gitstate.remotes.transport import RaceError, Remote
from gitstate.repo import branches, names, refs, removals
from gitstate.repo.commits import fingerprint, write_message
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.gitobjects import Batch
from gitstate.repo.quarantine import Quarantine, quarantine
from gitstate.repo.removals import Removals


def delete_everywhere(handle: Handle) -> None:
    """Records the deletion first, so that a kill leaves it to the next pull or delete."""

    def record() -> None:
        view = handle.repository.view()
        side = Side(view, removals.tip_of(handle.repository, view))
        facts = Removals([*side.commits, *(f for f in side.removals if " " not in f)])
        Deletions(handle.location).create(names.escape(handle.name), facts, urls.of_agent(handle))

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
    deletions = Deletions(store)
    keys = deletions.keys(name and names.escape(name))

    def attempt(_: list[Local]) -> list[PushReport]:
        with quarantine(str(store.path)) as place:
            listing, batch = Listing(remote.list_refs(place)), Batch()
            pending = {key for key in keys if remote.url in deletions.pending_urls(key)}
            unsent = {key: deletions.read(key) for key in keys if key not in listing.deletions}
            due = unsent | {key: deletions.read(key) for key in pending}
            suspects = {
                prefix: [
                    due[key] for key in deletions.keys(naming.escaped_name(prefix)) if key in due
                ]
                for prefix in (listing.prefixes if due else ())
            }
            if listing.branches("") and not listing.prefixes:
                suspects[""] = [due[key] for key in due if name or key in pending]
                unsent = {}  # A remote for one agent hears only of that agent's deletion.
            updates: dict[str, bytes | None] = {
                naming.DELETIONS + key: write_message(batch, deletion.text)
                for key, deletion in unsent.items()
            }
            reports = _erase(remote, place, listing, suspects, name, batch, updates)
            if updates:
                place.add(batch.objects)
                remote.push(place, listing.refs, updates)
            for key in pending:
                deletions.mark_sent(key, remote.url)
            return reports

    return copies.retrying(attempt) if keys else []


def _erase(
    remote: Remote,
    place: Quarantine,
    listing: Listing,
    suspects: dict[str, list[Deletion]],
    name: str | None,
    batch: Batch,
    updates: dict[str, bytes | None],
) -> list[PushReport]:
    """Adds to `updates` the removal of each suspect that is a deleted agent, not a namesake."""
    suspects = {prefix: deletions for prefix, deletions in suspects.items() if deletions}
    patterns = [pattern for prefix in suspects for pattern in naming.patterns(prefix)]
    fetched = Listing(remote.fetch(place, patterns) if patterns else {})
    objects, reports = FetchedObjects(place), []
    for prefix, deletions in suspects.items():
        if fetched.branches(prefix) != listing.branches(prefix):
            raise RaceError(f"Others kept pushing to {remote.url}. Push again.")
        if not branches.is_checkpoint(objects, fetched.branches(prefix).get(refs.MAIN, b"")):
            continue  # A host's first README, say.
        name_ref = prefix + naming.NAME_BRANCH
        shown = naming.agent_at(prefix) or naming.read_name(
            objects, prefix, fetched.refs.get(name_ref)
        )
        side = copies.remote_side(objects, fetched, prefix, shown or name or "", remote.url)
        if not (deletion := covering(deletions, side)):
            continue
        notes = [
            naming.note(prefix, n) for n in (naming.REMOVALS, naming.LAST_PUSH, naming.DROPPED)
        ]
        tips = [naming.remote_ref(prefix, ref) for ref in (*listing.branches(prefix), refs.EFFECTS)]
        tags = (
            [] if prefix else [t for t in listing.tags.items() if branches.is_step_tag(objects, *t)]
        )
        gone = (*notes, *tips, *dict(tags), *([name_ref] if prefix else ()))
        updates |= {ref: None for ref in gone if ref in listing.refs}
        updates[naming.DELETIONS + deletion.key] = record = write_message(batch, deletion.text)
        if not prefix:
            updates[refs.MAIN] = record
        report = PushReport(shown or name or "", remote.url, None, 0, len(side.by_id), True, True)
        reports.append(report)
    return reports


def covering(deletions: Iterable[Deletion], side: Side) -> Deletion | None:
    return next((each for each in deletions if each.covers(side.commits, side.removals)), None)


class KnownDeletions:
    """The deletions that a store or a remote has. The remote's are fetched when first needed."""

    def __init__(self, store: Location, remote: Remote, listing: Listing) -> None:
        self._store, self._remote, self._listing = store, remote, listing
        self._stored = Deletions(store)
        self._fetched: dict[str, Deletion] | None = None

    def of(self, local: Local) -> list[Deletion]:
        """Those that may be this agent's. In a remote for one agent, its name does not matter."""
        stored = self._stored.keys(names.escape(local.name))
        listed: Collection[str] = self._listing.deletions_of(local.name)
        if local.record and not local.record.prefix:
            listed = self._listing.deletions
        unheard = [self._fetch()[key] for key in listed if key not in stored]
        return [*map(self._stored.read, stored), *unheard]

    def covering(self, local: Local) -> Deletion | None:
        """The deletion of this very agent, if there is one."""
        deletions = self.of(local) if local.view.main else []
        return covering(deletions, Side(local.view, local.removals_tip)) if deletions else None

    def keep_all(self) -> None:
        """Stores the remote's, so that they reach this store's other remotes too."""
        for key in self._listing.deletions.difference(self._stored.keys()):
            self._stored.add(self._fetch()[key])

    def honour(self, local: Local, deletion: Deletion) -> bool:
        """Deletes the agent here, unless it has saves that the deletion does not account for."""
        if deletion.key not in self._stored.keys(names.escape(local.name)):
            self._stored.add(deletion)
        if any(
            removals.uid(commit) not in deletion.checkpoints
            and (commit.time > deletion.time or fingerprint(commit) not in local.seen.fingerprints)
            for commit in local.view.commits().values()
        ):
            return False

        def confirm() -> None:
            if local.repository.view().highest != local.view.highest:
                raise RaceError(f"{local.name!r} was saved to as it was pulled. Pull again.")

        agents.delete(local.handle, everywhere=confirm)
        return True

    def _fetch(self) -> dict[str, Deletion]:
        if self._fetched is None:
            with quarantine(str(self._store.path)) as place:
                found = self._remote.fetch(place, [naming.DELETIONS + "*"])
                objects, self._fetched = FetchedObjects(place), {}
                for key in self._listing.deletions:
                    text = b""
                    with suppress(CorruptedStoreError):
                        text = naming.read_message(objects, found.get(naming.DELETIONS + key))
                    self._fetched[key] = Deletion.parse(key, text)
        return self._fetched
