"""Taking in what a remote holds. The lock is held only once it has arrived and been checked."""

from __future__ import annotations

import logging
from collections import Counter

from gitstate.core import events
from gitstate.core.checkpoint import describe
from gitstate.core.handle import Handle
from gitstate.core.location import Location, make_folder
from gitstate.core.parts import parts_of
from gitstate.errors import AgentNotFoundError, ConflictError, InvalidInputError, RemoteError
from gitstate.redaction import purging
from gitstate.remotes import copies, naming, purge_replay
from gitstate.remotes.copies import Local
from gitstate.remotes.merging import Merged, Side
from gitstate.remotes.naming import Listing
from gitstate.remotes.reports import PullReport
from gitstate.remotes.transport import RaceError, Remote
from gitstate.repo import packing, refs, remote_state, rewriting, writer
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.quarantine import Quarantine, quarantine

_logger = logging.getLogger("gitstate")


def pull(store: Location, name: str | None, remote: Remote, missing_ok: bool) -> list[PullReport]:
    """One agent, or with no name all that the remote has. Each is taken in whole or not at all."""
    done: dict[str, PullReport] = {}
    purged = Counter[str]()

    def attempt(read: list[Local]) -> None:
        with quarantine(str(store.path)) as place:
            listing = Listing(remote.list_refs(place))
            names = _agents(remote, place, listing) if name is None else [name]
        if not names and (listing.branches("") or not missing_ok):
            raise _absent(remote.url, None, listing)
        for each in names:
            if each not in done:
                read.append(Local.of(store, each, remote.url, listing, name is None))
        behind = []
        for local in read:
            is_missing = not listing.branches(local.prefix)
            if is_missing and not missing_ok:
                raise _absent(remote.url, local.name, listing)
            if is_missing or (local.view.main and local.has_seen(listing)):
                done[local.name] = _unchanged(store, local, remote.url, is_missing)
            else:
                behind.append(local)
        if not behind:
            return
        make_folder(store)
        with quarantine(str(store.path)) as place:
            alternates = {a.repository.disk: a.view.objects for a in behind if a.view.main}
            place.borrow(alternates)
            patterns = [pattern for local in behind for pattern in naming.patterns(local.prefix)]
            fetched = Listing(remote.fetch(place, patterns))
            fetched.tags = listing.tags
            for local in behind:
                remote.progress(f"Checking {local.name}")
                own = alternates.get(local.repository.disk)
                incoming = FetchedObjects(place, own, list(alternates.values()))
                done[local.name] = _take_in(store, local, remote.url, incoming, fetched, purged)

    copies.retrying(attempt)
    if name is None and store.path.is_dir():
        copies.remember_for_store(store, remote.url)
    return [done[each] for each in sorted(done)]


def _agents(remote: Remote, place: Quarantine, listing: Listing) -> list[str]:
    names = {prefix: naming.agent_at(prefix) for prefix in listing.prefixes}
    if hashed := [prefix for prefix, name in names.items() if name is None]:
        wanted = [
            prefix + naming.NAME_BRANCH for prefix in hashed if prefix in listing.name_commits
        ]
        commits = Listing(remote.fetch(place, wanted) if wanted else {}).name_commits
        objects = FetchedObjects(place)
        for prefix in hashed:
            names[prefix] = naming.read_name(objects, prefix, commits.get(prefix))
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


def _unchanged(store: Location, local: Local, url: str, is_missing: bool) -> PullReport:
    repository, head = local.repository, local.view.head
    if head and remote_state.last_url(repository.disk) != url:
        with writer.exclusive(repository, store.lock_timeout):
            remote_state.remember_url(repository.disk, url)
    return PullReport(local.name, url, describe(head) if head else None, missing=is_missing)


def _take_in(
    store: Location,
    local: Local,
    url: str,
    incoming: FetchedObjects,
    fetched: Listing,
    purged: Counter[str],
) -> PullReport:
    """`purged` counts, by agent, the checkpoints that an earlier attempt has already replaced."""
    repository, name = local.repository, local.name
    ours = Side(local.view)
    incoming.parsed = ours.by_id
    theirs = copies.remote_side(incoming, fetched, local, url)
    merged = local.merged(ours, theirs)
    with copies.judging(name, url):
        texts = purge_replay.purged_texts(incoming, merged.twins)
    # Our own saves come first: once the pull is in, nothing here tells the texts any more.
    # Not beside a prune, though, whose checkpoints would pass for new saves once rewritten.
    is_only_purged = 0 < merged.dropped == sum(old.id in ours.by_id for old, _ in merged.twins)
    unsent = ours.commits.keys() - theirs.commits.keys() - local.seen.fingerprints
    if unsent and is_only_purged and _purge(store, name, texts):
        purged[name] += merged.dropped
        raise RaceError(f"{name!r} was purged as the remote was. Pull again.")
    with copies.judging(name, url):
        wanted = _wanted(incoming, ours, merged, set())
        commits = sorted(merged.history.commits.values(), key=lambda commit: -commit.number)
        staged = incoming.stage(wanted, [commit.id for commit in commits if commit.id in wanted])
    seen = local.observed_state(theirs, fetched)

    if not repository.exists():
        Handle(store, name).create()
    with writer.writing(repository, store.lock_timeout) as view:
        if copies.recorded(repository.disk, url) != local.record or local.was_rewritten:
            raise RaceError(f"Others kept pruning, pushing or pulling {name!r}. Pull again.")
        objects = {}
        if view.branches != local.view.branches or view.highest != local.view.highest:
            ours = Side(view)  # Saves went on meanwhile.
            merged = local.merged(ours, theirs)
            objects = {id: incoming.read(id) for id in _wanted(incoming, ours, merged, wanted)}
        history = merged.history
        is_changed = _ends(history.branches) != _ends(view.branches)
        if is_changed:
            if staged:
                incoming.copy_staged(staged, repository.disk)
                repository.objects.packs(rescan=True)
            objects |= merged.batch.objects
            rewriting.replace(repository, view, ours.by_id, history, objects, merged.highest)
        # The second test is for a pull that was cut short here: what was purged must still go.
        if (
            ours.by_id.keys() <= history.commits.keys()
            and local.seen.fingerprints <= seen.fingerprints
        ):
            packing.merge_small_packs(repository.disk, repository.objects.packs(rescan=True))
        else:
            rewriting.drop_unreachable(repository)
        remote_state.write(repository.disk, url, seen)
        remote_state.remember_url(repository.disk, url)

    head = describe(history.commits[history.branches[refs.MAIN]])
    rival = describe(merged.theirs) if merged.theirs else None
    if _purge(store, name, texts):
        now = {remote_state.position(c): c for c in repository.view().commits().values()}
        head = describe(now[remote_state.position(history.commits[history.branches[refs.MAIN]])])
        rival = describe(now[remote_state.position(merged.theirs)]) if merged.theirs else None
    received, dropped = merged.received + purged[name], merged.dropped + purged[name]
    if is_changed := is_changed or name in purged:
        cause = f"received {received} from {url}"
        details = {"dropped": dropped, "theirs": rival.commit if rival else None}
        events.record(store.path, "pull", name, cause, head.number, **details)
    return PullReport(name, url, head, received, dropped, is_changed, rival)


def _purge(store: Location, name: str, texts: list[str]) -> bool:
    """Whether any checkpoint held one. Damaged files stay: no one here asked to lose them."""
    rewritten: list[int] = []
    for text in texts:
        try:
            report = purging.purge(
                Handle(store, name), text, False, lambda _: None, keep_damaged=True
            )
            rewritten += report.checkpoints
        except (ConflictError, InvalidInputError) as error:
            _logger.warning("%r may still hold a text that was purged elsewhere. %s", name, error)
    return bool(rewritten)


def _wanted(incoming: FetchedObjects, ours: Side, merged: Merged, staged: set[bytes]) -> set[bytes]:
    """The objects of the remote's that the merged history needs, each one read and checked."""
    commits = [c for c in merged.history.commits.values() if c.id not in ours.by_id]
    known = staged | {commit.tree for commit in ours.commits.values()}
    for commit in commits:
        if commit.tree not in known:
            parts_of(incoming, commit)
            describe(commit)
    fetched = {commit.id for commit in commits} - merged.batch.objects.keys() - staged
    return fetched | incoming.verify_trees([commit.tree for commit in commits], known)


def _ends(lines: dict[str, bytes]) -> tuple[bytes | None, set[bytes]]:
    return lines.get(refs.MAIN), set(lines.values())
