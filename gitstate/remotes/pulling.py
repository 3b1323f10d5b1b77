"""Taking in what a remote holds. The lock is held only once it has arrived and been checked."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from gitstate.core import agents
from gitstate.core.checkpoint import describe
from gitstate.core.handle import Handle
from gitstate.core.location import Location, backend_of
from gitstate.core.parts import parts_of
from gitstate.errors import AgentNotFoundError, ConflictError, InvalidInputError, RemoteError
from gitstate.redaction import purging, scanning
from gitstate.remotes import copies, deleting, ledgers, naming, urls
from gitstate.remotes.copies import Comparison, Fetched, Local
from gitstate.remotes.merging import match
from gitstate.remotes.naming import Listing
from gitstate.remotes.reports import PullReport
from gitstate.remotes.transport import RaceError, Remote
from gitstate.repo import (
    branches,
    compaction,
    ledger,
    ledger_recovery,
    packing,
    refs,
    remote_state,
    rewriting,
    upgrading,
    writer,
)
from gitstate.repo.commits import Commit, fingerprint
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger_union import Union
from gitstate.repo.quarantine import Quarantine, open_quarantine
from gitstate.repo.remote_state import RemoteState
from gitstate.repo.repository import ReadView, highest_of

_logger = logging.getLogger("gitstate")


class _Update(NamedTuple):
    """What a pull does to this copy."""

    changes: refs.Changes
    commits: list[Commit]
    """Those that this copy lacks."""
    batch: Batch
    highest: int
    known_trees: set[bytes]
    report: PullReport
    drops_commits: bool = False
    base_tree: bytes | None = None
    """A tree of this copy's that the new ones were made from."""


def pull(
    store: Location,
    name: str | None,
    url: urls.Url | None,
    connect: Callable[[urls.Url], Remote],
    missing_ok: bool,
) -> list[PullReport]:
    """One agent, or with no name all that the remote has. Each is taken in whole or not at all."""
    if (url := urls.default(store, name) if url is None else url) is None:
        raise urls.no_remote(name)
    remote, done = connect(url), dict[str, PullReport]()
    copies.retrying(partial(_attempt, store, name, remote, missing_ok, done))
    if name is None and backend_of(store).exists():
        urls.remember_for_store(store, remote.url)
    return [done[each] for each in sorted(done)]


def _attempt(
    store: Location,
    name: str | None,
    remote: Remote,
    missing_ok: bool,
    done: dict[str, PullReport],
    read: list[Local],
) -> None:
    """Pulls the agents that are not `done` yet, and adds their reports."""
    with open_quarantine(str(store.path)) as quarantine:
        listing = Listing(remote.list_refs(quarantine))
        names = _agents(remote, quarantine, listing) if name is None else [name]
    if not names and (listing.branches("") or not (missing_ok or listing.deletions)):
        raise _absent(remote.url, None, listing)
    deletions, behind = deleting.KnownDeletions(store, remote, listing), []
    deletions.keep(name)
    if name is None and listing.deletions:
        names += [each for each in agents.names(store) if listing.deletions_of(each)]
    for each in sorted(set(names) - done.keys()):
        local = Local.of(Handle(store, each), remote.url, listing, name is None)
        is_missing = not listing.branches(local.prefix)
        if deletion := deletions.covering(local):
            done[each] = _deleted(local, remote.url, deletions.honour(local, deletion))
            if done[each].head or is_missing:
                continue
            local = Local.of(local.handle, remote.url, listing, name is None)
        read.append(local)
        if is_missing and name and not missing_ok:
            raise _absent(remote.url, each, listing)
        if not is_missing and not (local.view.main and local.has_seen(listing)):
            behind.append(local)
        elif name or not is_missing:
            done[each] = _unchanged(local, remote.url, is_missing)
    if behind:
        backend_of(store).make_folder()
        with open_quarantine(str(store.path)) as quarantine:
            for fetched in copies.fetch(remote, quarantine, listing, behind):
                each, head = fetched.local.name, fetched.local.view.head
                remote.progress(f"Checking {each}")
                if not deletions.covers_remote(fetched):
                    done[each] = _take_in(fetched, listing)
                elif each not in done:
                    tip = describe(head) if head else None
                    done[each] = PullReport(each, remote.url, tip, deleted=not head)


def _agents(remote: Remote, quarantine: Quarantine, listing: Listing) -> list[str]:
    names = {prefix: naming.agent_at(prefix) for prefix in listing.prefixes}
    if hashed := [prefix for prefix, name in names.items() if name is None]:
        found = remote.fetch(quarantine, [f"{naming.AGENTS}*/{naming.NAME_BRANCH}"])
        objects = FetchedObjects(quarantine)
        for prefix in hashed:
            names[prefix] = naming.read_name(
                objects, prefix, found.get(prefix + naming.NAME_BRANCH)
            )
            if names[prefix] is None:
                raise RemoteError(
                    f"In {remote.url}, the branches under {prefix} are not an agent's, or have "
                    "lost their name. Nothing was changed. Push that agent again, or delete them."
                )
    return [name for name in names.values() if name]


def _absent(url: str, name: str | None, listing: Listing) -> AgentNotFoundError:
    if name is None and listing.branches(""):
        return AgentNotFoundError(
            f"{url} holds one agent, not a store. Give it a name: `gitstate pull AGENT URL`."
        )
    what = "no agent" if name is None else f"no agent {name!r}"
    return AgentNotFoundError(
        f"{url} has {what}. Push first, or let a first start go on with --missing-ok."
    )


def _unchanged(local: Local, url: str, is_missing: bool) -> PullReport:
    repository, head = local.repository, local.view.head
    if head and remote_state.last_url(repository.disk) != url:
        with writer.exclusive(repository, local.handle.location.lock_timeout):
            remote_state.remember_url(repository.disk, url)
    return PullReport(local.name, url, describe(head) if head else None, missing=is_missing)


def _deleted(local: Local, url: str, is_gone: bool) -> PullReport:
    if is_gone or not local.view.head:
        return PullReport(local.name, url, None, changed=True, deleted=True)
    _logger.warning(
        "%r was deleted everywhere, but this copy has newer saves. It is kept, and is never "
        "pushed. Delete it, or fork it to another name.",
        local.name,
    )
    return PullReport(local.name, url, describe(local.view.head), deleted=True)


def _take_in(fetched: Fetched, listing: Listing) -> PullReport:
    """Plans and checks without the lock. Under it, plans again for what was written meanwhile."""
    local, url, objects, theirs = fetched.local, fetched.url, fetched.objects, fetched.view()
    repository, merger = local.repository, None
    with fetched.reading():
        update = _fast_forward(local, theirs, url)
    if update:
        prints = local.last_seen.fingerprints.union(map(fingerprint, update.commits))
        state, view, purges = local.state_of(theirs, prints, listing), local.view, set[str]()
    else:
        merger = _Merger(fetched)
        state, view = merger.both.state_of_remote(listing), merger.both.ours.view
        update, purges = merger.update(), merger.both.unheard_purges
    with fetched.reading():
        wanted = _verified(objects, update, set())
        newest_first = sorted(update.commits, key=lambda commit: -commit.number)
        staged = objects.stage(wanted, [c.id for c in newest_first if c.id in wanted])
    their_ledger, our_ledger = fetched.ledger(), local.ledger
    state = state._replace(effects=their_ledger.tip, effects_tree=their_ledger.tree)
    union = ledgers.united(fetched, purges, effects := Batch(), our_ledger)

    if not repository.exists():
        if view.main:
            raise RaceError(f"{local.name!r} was deleted as it was pulled. Pull again.")
        local.handle.create()
    with writer.writing(repository, local.handle.location.lock_timeout) as now:
        _require_current(local, url, view, now)
        if _tips(now) != _tips(view):
            update = (merger or _Merger(fetched, may_purge=False)).update(now)
            late = _verified(objects, update, wanted)
            update.batch.objects |= {id: objects.read(id) for id in late}
        if (latest := ledger_recovery.current(repository)).tip != our_ledger.tip:
            union = ledgers.united(fetched, purges, effects := Batch(), latest)
        repeats = ledgers.repeated(latest, union)
        if effects.objects:
            update = _with_effects(update, union, effects)
        _write(fetched, update, staged)
        ledgers.warn_of_repeats(local.name, repeats)
        _finish(local, url, update, state)
    return _reported(local.handle, update.report)


def _require_current(local: Local, url: str, planned: ReadView, now: ReadView) -> None:
    is_stale = not all(now.objects.find(tip) for tip in planned.branches.values())
    if is_stale or urls.recorded(local.repository.disk, url) != local.remembered:
        raise RaceError(f"Others kept pruning, pushing or pulling {local.name!r}. Pull again.")
    if ledger_recovery.is_in_doubt(local.repository):
        raise RaceError(f"The ledger of {local.name!r} changed as it was pulled. Pull again.")


def _with_effects(update: _Update, union: Union, effects: Batch) -> _Update:
    """One journal record, or a kill could leave checkpoints without the effects before them."""
    update.batch.objects |= effects.objects
    return update._replace(
        changes={**update.changes, refs.EFFECTS: union.ledger.tip},
        report=replace(update.report, changed=True, effects=union.changed),
    )


def _write(fetched: Fetched, update: _Update, staged: str | None) -> None:
    repository, has_effects = fetched.local.repository, refs.EFFECTS in update.changes
    if has_effects:
        compaction.raise_journal(repository, ledger.VERSION)
    if update.changes:
        if staged:
            fetched.objects.copy_staged(staged, repository.disk)
            repository.objects.packs(rescan=True)
        compaction.raise_journal(repository, max((c.version for c in update.commits), default=1))
        rewriting.replace(
            repository, update.changes, update.batch.objects, update.highest, is_upkeep=False
        )
    if has_effects:
        upgrading.raise_format(repository, repository.view(), ledger.VERSION)


def _finish(local: Local, url: str, update: _Update, state: RemoteState) -> None:
    """Writes the remote's state last, so that after a kill it still shows what was removed."""
    repository = local.repository
    if update.drops_commits or (local.view.main and state.has_removals_since(local.last_seen)):
        rewriting.drop_unreachable(repository)
    else:
        packing.merge_small_packs(repository.disk, repository.objects.packs(rescan=True))
    if update.report.unremoved:
        state = state._replace(removals=None)  # So that each pull tries to drop them again.
    remote_state.write(repository.disk, url, state)
    remote_state.remember_url(repository.disk, url)


def _tips(view: ReadView) -> tuple[object, ...]:
    return view.branches, view.highest, view.removals


def _fast_forward(local: Local, theirs: ReadView, url: str) -> _Update | None:
    """Reads only the new checkpoints, if saves on top of this copy's `main` are all that is new."""
    view, seen = local.view, local.last_seen
    if not (view.head and view.branches == seen.branches and view.abandoned == theirs.abandoned):
        return None
    if theirs.removals != local.removals_tip or local.has_new_removals or not local.is_intact:
        return None
    new = list(takewhile(lambda c: c.number > view.highest, theirs.objects.ancestry(theirs.main)))
    if not new or new[-1].parent != view.main:
        return None
    changes = branches.tags_of(new) | {refs.MAIN: new[0].id}
    report = PullReport(local.name, url, describe(new[0]), len(new), changed=True)
    tree = view.head.tree
    return _Update(changes, new, Batch(), highest_of(new), {tree}, report, base_tree=tree)


class _Merger:
    """Applies each side's purges to the other, and then merges the two."""

    def __init__(self, fetched: Fetched, may_purge: bool = True) -> None:
        self._fetched, self._local = fetched, fetched.local
        self.both = both = Comparison(fetched)
        self._before = {uid: both.ours.fingerprint_of(uid) for uid in both.ours.commits}
        if may_purge:
            self._purge_ours()
            self._purge_theirs(fetched.quarantine, fetched.objects)

    def update(self, now: ReadView | None = None) -> _Update:
        both, local = self.both, self._local
        if now:
            purges = both.ours.purges
            both.read_ours_again(now)
            if both.ours.purges != purges:
                raise RaceError(f"{local.name!r} was purged as it was pulled. Pull again.")
        ours, merged = both.ours, both.merged()
        history, view = merged.history, ours.view
        changes = {}
        if _ends(history.branches) != _ends(view.branches):
            changes = rewriting.ref_changes(view, ours.by_id, history)
        if (tip := both.united_removals(merged.batch)) != ours.removals_tip and tip:
            changes[refs.REMOVALS] = tip

        # A checkpoint that the remote's purge rewrote counts as one dropped and one received.
        after = {uid: fingerprint(commit) for uid, commit in merged.uids.items()}
        replaced = sum(
            uid in both.theirs.commits and after.get(uid, old) != old
            for uid, old in self._before.items()
        )
        received = len(after.keys() - ours.commits.keys()) + replaced
        dropped = len(ours.commits.keys() - after.keys()) + replaced
        report = PullReport(
            local.name,
            self._fetched.url,
            describe(history.commits[history.branches[refs.MAIN]]),
            received,
            dropped,
            changed=_ends(history.branches) != _ends(local.view.branches),
            theirs=describe(merged.theirs) if merged.theirs else None,
            unremoved=tuple(commit.number for commit in merged.unremoved),
        )
        new = [commit for id, commit in history.commits.items() if id not in ours.by_id]
        trees = {commit.tree for commit in ours.by_id.values()}
        drops = not ours.by_id.keys() <= history.commits.keys()
        return _Update(changes, new, merged.batch, merged.highest, trees, report, drops)

    def _purge_ours(self) -> None:
        both, handle = self.both, self._local.handle
        found = both.purged_texts_here().items()
        for fact, text in (*found, *((None, text) for text in both.unrecorded_purges)):
            try:
                purging.purge_as_elsewhere(handle, text, fact)
            except (ConflictError, InvalidInputError) as error:
                raise ConflictError(
                    f"Nothing was pulled, because a text that was purged from {handle.name!r} "
                    f"elsewhere can't be purged here. {error}"
                ) from None
            both.read_ours_again(self._local.repository.view())

    def _purge_theirs(self, quarantine: Quarantine, objects: FetchedObjects) -> None:
        """In the quarantine, so that the text never reaches this copy."""
        ours, theirs = self.both.ours, self.both.theirs
        commits = {
            c.id: c for uid, c in theirs.commits.items() if c.labels or uid not in ours.commits
        }
        with self._fetched.reading():
            for text in scanning.find_purged(
                self.both.unheard_purges, objects, commits.values()
            ).values():
                try:
                    commits |= (versions := purging.redacted(objects, commits, text, quarantine))
                except InvalidInputError as error:
                    raise ConflictError(
                        f"Nothing was pulled, because a text that was purged here can't be purged "
                        f"from the new saves of {self._local.name!r}. {error} Prune those saves "
                        "where they were made, and push from there."
                    ) from None
                objects.packs(rescan=True)
                theirs.redact(versions)
                match(ours, theirs)


def _verified(objects: FetchedObjects, update: _Update, staged: set[bytes]) -> set[bytes]:
    """The remote's objects that the update needs, each one read and checked."""
    known = staged | update.known_trees
    for commit in update.commits:
        if commit.tree not in known:
            parts_of(objects, commit)
            describe(commit)
    fetched = {commit.id for commit in update.commits} - update.batch.objects.keys() - staged
    trees = [commit.tree for commit in update.commits]
    return fetched | objects.verify_trees(trees, known, update.base_tree)


def _ends(tips: dict[str, bytes]) -> tuple[bytes | None, set[bytes]]:
    return tips.get(refs.MAIN), set(tips.values())


def _reported(handle: Handle, report: PullReport) -> PullReport:
    if report.unremoved:
        _logger.warning(
            "@%d of %r was pruned, but this history can't do without it, so it stays for now. "
            "It is not pushed.",
            report.unremoved[0],
            handle.name,
        )
    if report.changed and report.head:
        details = {"dropped": report.dropped, "theirs": report.theirs and report.theirs.commit}
        cause = f"received {report.received} from {report.url}"
        handle.record("pull", cause, report.head.number, **details)
    return report
