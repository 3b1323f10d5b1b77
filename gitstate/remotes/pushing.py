"""Making a remote hold what this copy holds, unless that would undo someone's work."""

from __future__ import annotations

import os
from dataclasses import dataclass

from gitstate.core import agents, events
from gitstate.core.checkpoint import describe
from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.core.save_hooks import INSIDE_A_HOOK
from gitstate.errors import AgentNotFoundError, ConflictError, InvalidInputError
from gitstate.redaction import secret_gate
from gitstate.remotes import copies, naming
from gitstate.remotes.copies import Local
from gitstate.remotes.dropped import Dropped
from gitstate.remotes.merging import Side
from gitstate.remotes.naming import Listing
from gitstate.remotes.reports import PushReport
from gitstate.remotes.transport import Remote, Update
from gitstate.repo import branches, journal, refs, remote_state, writer
from gitstate.repo.commits import Commit
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.gitobjects import Batch
from gitstate.repo.quarantine import Quarantine, quarantine
from gitstate.repo.remote_state import RemoteState, fingerprint
from gitstate.repo.repository import ReadView

# A server lists and walks all its refs on every push. Tags can be rebuilt, so it gets only some.
_MAX_TAGS = 100


@dataclass
class _Plan:
    local: Local
    before: RemoteState
    after: RemoteState
    new: list[Commit]
    updates: list[Update]


def push(
    store: Location, name: str | None, remote: Remote, allow_secrets: bool
) -> list[PushReport]:
    """One agent, or with no name all of them, in one atomic push."""
    names = agents.names(store) if name is None else [name]
    if not names:
        raise AgentNotFoundError(
            f"There is no agent in {store.path}. Save a checkpoint first, or choose another store."
        )
    if remote.address.is_folder and os.path.exists(os.path.join(remote.url, journal.FILE)):
        raise InvalidInputError(
            f"{remote.url} is an agent in a store, which only its own gitstate may write. Pull "
            "from that side instead, or push to a repository made with `git init --bare -b main`."
        )

    def attempt(read: list[Local]) -> list[_Plan]:
        with quarantine(str(store.path)) as place:
            listing = Listing(remote.list_refs(place))
            if name is None:
                _require_not_one_agents(remote, place, listing)
            read += [Local.of(store, each, remote.url, listing, name is None) for each in names]
            if empty := [local.name for local in read if not local.view.main]:
                raise Handle(store, empty[0]).missing()
            held = _held_by_remote(remote, place, listing, read)
            batch = Batch()
            plans = [_plan(local, held[local.name], listing, batch) for local in read]
            if not allow_secrets:
                outgoing = [(plan.local.name, plan.local.view.objects, plan.new) for plan in plans]
                secret_gate.require_no_secrets(outgoing, remote.progress)
            if changed := [plan for plan in plans if plan.updates]:
                _note_drops(remote, place, listing, changed, batch)
                place.add(batch.objects)
                place.borrow(plan.local.repository.disk for plan in changed)
                remote.push(place, [update for plan in changed for update in plan.updates])
            return plans

    reports = [_record(store, remote.url, plan) for plan in copies.retrying(attempt)]
    if name is None:
        copies.remember_for_store(store, remote.url)
    return reports


def _require_not_one_agents(remote: Remote, place: Quarantine, listing: Listing) -> None:
    """The agent would be there twice, and no save or purge would reach the first copy again."""
    if listing.prefixes or refs.MAIN not in listing.branches(""):
        return
    if branches.is_checkpoint(FetchedObjects(place), remote.fetch(place, [refs.MAIN])[refs.MAIN]):
        raise InvalidInputError(
            f"{remote.url} holds one agent, not a store, so nothing was pushed. Push that agent "
            "by its name, or give --all an empty repository."
        )


def _note_drops(
    remote: Remote, place: Quarantine, listing: Listing, plans: list[_Plan], batch: Batch
) -> None:
    """Adds what each plan drops to the remote's note. The lease on `main` guards that too."""
    dropping = {
        naming.dropped_ref(plan.local.prefix): plan
        for plan in plans
        if not plan.before.fingerprints <= plan.after.fingerprints
    }
    present = [ref for ref in dropping if ref in listing.notes]
    notes = remote.fetch(place, present) if present else {}
    for ref, plan in dropping.items():
        earlier = Dropped.read(FetchedObjects(place), notes.get(ref))
        note = earlier.write(batch, plan.before.fingerprints - plan.after.fingerprints)
        plan.updates.append(Update(ref, note, is_forced=True))


def _held_by_remote(
    remote: Remote, place: Quarantine, listing: Listing, read: list[Local]
) -> dict[str, RemoteState]:
    """What the remote has of each agent. Raises a conflict if that is anything that we lack."""
    held = {local.name: local.seen if local.has_seen(listing) else RemoteState() for local in read}
    moved = [a for a in read if listing.branches(a.prefix) and not held[a.name].branches]
    if not moved:
        return held
    place.borrow(local.repository.disk for local in moved)
    patterns = [pattern for local in moved for pattern in naming.patterns(local.prefix)]
    fetched, conflicts = Listing(remote.fetch(place, patterns)), []
    for local in moved:
        objects = FetchedObjects(place, local.view.objects, [other.view.objects for other in moved])
        theirs = copies.remote_side(objects, fetched, local, remote.url)
        held[local.name] = local.observed_state(theirs, listing)
        if reason := _conflict(local, Side(local.view), theirs):
            conflicts.append(f"{local.name!r} {reason}")
    if conflicts:
        more = f" So it is with {len(conflicts) - 3} more." if len(conflicts) > 3 else ""
        raise ConflictError(
            f"Nothing was pushed to {remote.url}: there, {'; '.join(conflicts[:3])}.{more} Run "
            "`gitstate pull`, which keeps the work of both sides, and then push again."
        )
    return held


def _conflict(local: Local, ours: Side, theirs: Side) -> str | None:
    merged = local.merged(ours, theirs)
    is_related = not theirs.commits.keys().isdisjoint({*ours.commits, *local.seen.fingerprints})
    if not (is_related or local.seen.branches):
        return "shares no checkpoint with this copy (if it is another agent, use another remote)"
    if merged.received:
        return (
            f"has {merged.received:,} checkpoint{'s' * (merged.received > 1)} that this copy lacks"
        )
    if merged.dropped:
        return "was pruned or purged"
    if (
        merged.theirs
        or fingerprint(merged.history.commits[merged.history.branches[refs.MAIN]]) != ours.head
    ):
        return "was restored to another checkpoint"
    if not theirs.commits.keys() - ours.commits.keys() <= local.seen.fingerprints:
        return "has checkpoints that this copy has pruned, and never saw there"
    return None


def _plan(local: Local, before: RemoteState, listing: Listing, batch: Batch) -> _Plan:
    view, prefix = local.view, local.prefix
    if only_grew := _holds_all(view, before):
        new = _beyond(view, before.fingerprints)
        fingerprints = before.fingerprints.union(map(fingerprint, new))
    else:
        commits = {fingerprint(commit): commit for commit in view.commits().values()}
        new = [commit for key, commit in commits.items() if key not in before.fingerprints]
        fingerprints = frozenset(commits)

    changes = branches.differences(before.branches, view.branches)
    tags = {} if prefix else _tags(view, before, listing, only_grew, new)
    updates = [
        Update(name, id, is_forced=True)
        for name, id in tags.items()
        if id != listing.tags.get(name)
    ]
    if prefix and naming.agent_at(prefix) is None and prefix not in listing.name_commits:
        updates.append(Update(prefix + naming.NAME_BRANCH, naming.write_name(batch, local.name)))
    if changes or updates:
        # `main` is always named, so that the push fails whole if someone has moved it.
        for ref, id in {**changes, refs.MAIN: view.main}.items():
            updates.append(Update(naming.remote_ref(prefix, ref), id, before.branches.get(ref)))
    step_tags = [name for name, id in tags.items() if id]
    after = remote_state.from_view(local.repository.disk, view, fingerprints, step_tags)
    return _Plan(local, before, after._replace(prefix=prefix), new, updates)


def _holds_all(view: ReadView, before: RemoteState) -> bool:
    """Whether the remote's very commits are all still here."""
    objects, tips = view.objects, set(view.branches.values())
    return all(
        tip in tips or (objects.find(tip) and branches.contains(objects, tips, objects.commit(tip)))
        for tip in before.branches.values()
    )


def _beyond(view: ReadView, known: frozenset[bytes]) -> list[Commit]:
    found: dict[bytes, Commit] = {}
    for tip in view.branches.values():
        for commit in view.objects.ancestry(tip):
            if commit.id in found or fingerprint(commit) in known:
                break
            found[commit.id] = commit
    return list(found.values())


def _tags(
    view: ReadView, before: RemoteState, listing: Listing, only_grew: bool, new: list[Commit]
) -> dict[str, bytes | None]:
    """The value of each step tag that the remote has, and of more while there is room."""
    ours = {name: id for name, id in listing.tags.items() if before.has_tag(name)}
    parsed = {commit.id: commit for commit in new}
    end = before.branches.get(refs.MAIN) if only_grew else None
    walked, tip = [], view.main
    while tip and tip != end:
        walked.append(parsed.get(tip) or view.objects.commit(tip))
        tip = walked[-1].parent
    current = (ours if tip else {}) | branches.tags_of(walked)
    tags = {name: current.get(name) for name in ours}
    room = max(0, _MAX_TAGS - len(current.keys() & ours.keys()))
    added = [name for name in current if name not in listing.tags][:room]
    return tags | {name: current[name] for name in added}


def _record(store: Location, url: str, plan: _Plan) -> PushReport:
    local, repository = plan.local, plan.local.repository
    if plan.after != local.record or remote_state.last_url(repository.disk) != url:
        with writer.exclusive(repository, store.lock_timeout):
            # Another transfer may have seen the remote later, or the agent may be a new one.
            is_current = copies.recorded(repository.disk, url) == local.record
            if is_current and repository.view().highest >= local.view.highest:
                remote_state.write(repository.disk, url, plan.after)
                remote_state.remember_url(repository.disk, url)
    assert local.view.head
    head, sent = describe(local.view.head), len(plan.new)
    dropped = len(plan.before.fingerprints) + sent - len(plan.after.fingerprints)
    # A backup after every save would crowd out the events that matter.
    if plan.updates and INSIDE_A_HOOK not in os.environ:
        cause = f"sent {sent} to {url}"
        events.record(store.path, "push", local.name, cause, head.number, dropped=dropped)
    return PushReport(local.name, url, head, sent, dropped, bool(plan.updates))
