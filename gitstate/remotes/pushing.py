"""Making a remote hold what this copy holds, unless that would undo someone's work."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gitstate.core import agents, labels
from gitstate.core.checkpoint import describe
from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.core.save_hooks import INSIDE_A_HOOK
from gitstate.errors import AgentNotFoundError, ConflictError, InvalidInputError, RemoteError
from gitstate.redaction import secret_gate
from gitstate.redaction.digests import TextDigest
from gitstate.remotes import copies, deleting, ledgers, naming, urls
from gitstate.remotes.copies import Comparison, Fetched, Local
from gitstate.remotes.naming import Listing
from gitstate.remotes.reports import PushReport
from gitstate.remotes.transport import NEW_REMOTE, RaceError, Remote
from gitstate.repo import (
    branches,
    journal,
    packing,
    refs,
    remote_state,
    removals,
    rewriting,
    writer,
)
from gitstate.repo.commits import Commit, fingerprint, write_message
from gitstate.repo.fetched_objects import FetchedObjects
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger import Entry
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.quarantine import Quarantine, open_quarantine
from gitstate.repo.remote_state import RemoteState
from gitstate.repo.repository import ReadView

# A server lists and walks all its refs on every push. Tags can be rebuilt, so it gets only some.
_MAX_TAGS = 100

_logger = logging.getLogger("gitstate")


@dataclass
class _Plan:
    local: Local
    before: RemoteState
    after: RemoteState
    new: list[Commit]
    updates: dict[str, bytes | None]
    effects: list[Entry]


class _Held(NamedTuple):
    """What the remote has of an agent."""

    state: RemoteState
    removals: bytes | None
    """The record of removals to send it."""
    effects: list[Entry]
    """The entries of the ledger that it lacks."""


def push(
    store: Location,
    name: str | None,
    url: urls.Url | None,
    connect: Callable[[urls.Url], Remote],
    allow_secrets: bool,
) -> list[PushReport]:
    """One agent, or with no name all of them. Deletions go first, so no conflict holds them up."""
    chosen = urls.default(store, name) if url is None else url
    remote = None if chosen is None else connect(chosen)
    pending = deleting.pending_urls(store, name) if url is None else []
    remotes = {each.url: each for each in (*map(connect, pending), remote) if each}
    reports, failure = _send_deletions(store, name, remotes.values(), remote)

    handles = [Handle(store, name)] if name else agents.handles(store)
    if any(agents.exists(partial(Handle, store, each.name)) for each in handles):
        if remote:
            reports += _push_agents(store, name, handles, remote, allow_secrets)
        elif remotes:
            _logger.warning("Only deletions were pushed. %s", urls.no_remote(name))
        else:
            raise urls.no_remote(name)
    elif name and not reports:
        if not (remotes and deleting.was_deleted(store, name)):
            raise Handle(store, name).missing()
        reports = [PushReport(name, next(iter(remotes)), None, 0, 0, False, deleted=True)]
    elif not (name or deleting.was_deleted(store, None)):
        raise AgentNotFoundError(
            f"There is no agent in {store.address}. Save a checkpoint first, or choose another "
            "store."
        )
    if failure:
        raise RemoteError(
            f"{failure}\nA deletion is still waiting for that remote. It held up no other push. "
            "To push to one remote alone, give the URL."
        )
    return reports


def _send_deletions(
    store: Location, name: str | None, remotes: Iterable[Remote], chosen: Remote | None
) -> tuple[list[PushReport], RemoteError | None]:
    """Returns the error of any remote but the chosen one, which may be gone for good."""
    reports, failure = [], None
    for remote in remotes:
        _require_not_an_agent(remote)
        try:
            reports += deleting.send(store, name, remote)
        except RemoteError as error:
            if remote is chosen:
                raise
            failure = error
    return reports, failure


def _push_agents(
    store: Location, name: str | None, handles: list[Handle], remote: Remote, allow_secrets: bool
) -> list[PushReport]:
    """One atomic push."""

    def attempt(read: list[Local]) -> tuple[list[_Plan], set[Local]]:
        with open_quarantine(str(store.path)) as quarantine:
            listing, batch = Listing(remote.list_refs(quarantine)), Batch()
            if name is None:
                _require_not_one_agents(remote, quarantine, listing)
            read += [Local.of(handle, remote.url, listing, name is None) for handle in handles]
            if name and not read[0].view.main:
                raise read[0].handle.missing()
            deleted = set(filter(deleting.KnownDeletions(store, remote, listing).covering, read))
            if name and deleted:
                raise ConflictError(_deleted_elsewhere(name))
            wanted = [local for local in read if local.view.main and local not in deleted]
            held = _held_by_remote(remote, quarantine, listing, wanted, batch)
            plans = [_plan(local, held[local], listing, batch) for local in wanted]
            if changed := [plan for plan in plans if plan.updates]:
                _require_fit_to_send(changed, remote, allow_secrets)
                _offer(quarantine, changed, batch)
                updates = {ref: id for plan in changed for ref, id in plan.updates.items()}
                remote.push(quarantine, listing.refs, updates)
            return plans, deleted

    plans, deleted = copies.retrying(attempt)
    reports = [_record(remote.url, plan) for plan in plans]
    for local in deleted:
        _logger.warning("%s", _deleted_elsewhere(local.name))
        head = describe(local.view.head) if local.view.head else None
        reports.append(PushReport(local.name, remote.url, head, 0, 0, False, deleted=True))
    if name is None:
        with copies.unless_read_only():
            urls.remember_for_store(store, remote.url)
    return sorted(reports, key=lambda report: report.agent)


def _deleted_elsewhere(name: str) -> str:
    return (
        f"{name!r} was deleted everywhere, so it was not pushed. `gitstate pull` deletes this copy "
        "too, unless it has newer saves. To go on with it, fork it to another name."
    )


def _require_not_an_agent(remote: Remote) -> None:
    if remote.address.is_folder and os.path.exists(os.path.join(remote.url, journal.FILE)):
        raise InvalidInputError(
            f"{remote.url} is an agent in a store, which only its own gitstate may write. Pull "
            f"from that side instead, or push to a repository made with `{NEW_REMOTE}`."
        )


def _require_not_one_agents(remote: Remote, quarantine: Quarantine, listing: Listing) -> None:
    """The agent would be there twice, and no save or purge would reach the first copy again."""
    if listing.prefixes or refs.MAIN not in listing.branches(""):
        return
    if branches.is_checkpoint(
        FetchedObjects(quarantine), remote.fetch(quarantine, [refs.MAIN])[refs.MAIN]
    ):
        raise InvalidInputError(
            f"{remote.url} holds one agent, not a store, so nothing was pushed. Push that agent "
            "by its name, or give --all an empty repository."
        )


def _held_by_remote(
    remote: Remote, quarantine: Quarantine, listing: Listing, agents: list[Local], batch: Batch
) -> dict[Local, _Held]:
    """Raises a conflict if the remote has work that this copy lacks."""
    held, moved, conflicts = {}, [], []
    for local in agents:
        if local.has_seen(listing) and (effects := ledgers.unsent(local)) is not None:
            held[local] = _Held(local.last_seen, local.removals_tip, effects)
        elif listing.branches(local.prefix):
            moved.append(local)
        elif listing.effects(local.prefix) not in (None, local.last_seen.effects, local.ledger.tip):
            raise ConflictError(
                f"Nothing was pushed: {remote.url} has effects of {local.name!r} that this copy "
                "has not seen, and no checkpoint. Push from the copy that made them."
            )
        else:
            effects = [entry for _, entry in local.ledger.entries()]
            held[local] = _Held(RemoteState(), local.removals_tip, effects)
    for fetched in copies.fetch(remote, quarantine, listing, moved):
        local, both = fetched.local, Comparison(fetched)
        if _tips(fetched.listing, local.prefix) != _tips(listing, local.prefix):
            raise RaceError(f"Others kept pushing {local.name!r}. Push again.")
        if reason := _conflict(both) or _conflict_of_effects(fetched, both):
            conflicts.append(f"{local.name!r} {reason}")
            continue
        theirs = fetched.ledger()
        state = both.state_of_remote(listing)._replace(effects=theirs.tip, effects_tree=theirs.tree)
        effects = [entry for _, entry in local.ledger.entries(unless=theirs)]
        held[local] = _Held(state, _adopt_removals(both, batch), effects)
    if conflicts:
        more = f" So it is with {len(conflicts) - 3} more." if len(conflicts) > 3 else ""
        raise ConflictError(
            f"Nothing was pushed to {remote.url}: there, {'; '.join(conflicts[:3])}.{more} Run "
            "`gitstate pull`, which keeps the work of both sides, and then push again."
        )
    return held


def _tips(listing: Listing, prefix: str) -> tuple[object, ...]:
    return listing.branches(prefix), listing.removals(prefix), listing.effects(prefix)


def _conflict(both: Comparison) -> str | None:
    ours, theirs, merged = both.ours, both.theirs, both.merged()
    is_related = any(uid in ours.commits or uid in ours.removals for uid in theirs.commits)
    if not (
        is_related
        or both.local.last_seen.branches
        or any(u in theirs.removals for u in ours.commits)
    ):
        return "shares no checkpoint with this copy (if it is another agent, use another remote)"
    if count := len(merged.uids.keys() - ours.commits.keys()):
        return f"has {count:,} checkpoint{'s' * (count > 1)} that this copy lacks"
    after = {uid: fingerprint(commit) for uid, commit in merged.uids.items()}
    is_changed = any(after.get(uid) != ours.fingerprint_of(uid) for uid in ours.commits)
    is_unheard = any(u in theirs.removals and u not in ours.removals for u in ours.commits)
    if is_changed or is_unheard or both.purged_texts_here():
        return "was pruned or purged"
    if merged.theirs or merged.uids[ours.head or ""].id != merged.history.branches[refs.MAIN]:
        return "was restored to another checkpoint"
    if not both.local.last_seen.branches and not theirs.commits.keys() <= ours.commits.keys():
        return "has checkpoints that this copy has pruned, and never saw there"
    return None


def _conflict_of_effects(fetched: Fetched, both: Comparison) -> str | None:
    ours = fetched.local.ledger
    union = ledgers.united(fetched, both.unheard_purges, Batch(), ours)
    return None if union.ledger is ours else "has changes to its effects that this copy lacks"


def _adopt_removals(both: Comparison, batch: Batch) -> bytes | None:
    """Adds the remote's facts to this copy's record, and returns its tip. They change nothing."""
    local, record = both.local, Batch()
    purges = [str(TextDigest.of(text)) for text in both.unrecorded_purges]
    if (tip := both.united_removals(record, purges)) == local.removals_tip:
        return tip
    repository, timeout = local.repository, local.handle.location.lock_timeout
    with copies.unless_read_only(), writer.writing(repository, timeout) as view:
        if removals.tip_of(repository, view) != local.removals_tip:
            raise RaceError(f"Others kept pruning {local.name!r}. Push again.")
        writer.commit(
            repository, record.objects, {refs.REMOVALS: tip}, view.highest, is_upkeep=True
        )
    batch.objects |= record.objects
    return tip


def _plan(local: Local, held: _Held, listing: Listing, batch: Batch) -> _Plan:
    view, prefix, (before, record, effects) = local.view, local.prefix, held
    if only_grew := copies.holds_all(view, before):
        new = [] if view.branches == before.branches else _beyond(view, before.fingerprints)
        prints = before.fingerprints.union(map(fingerprint, new)) if new else before.fingerprints
    else:
        commits = {fingerprint(commit): commit for commit in view.commits().values()}
        new = [
            commit
            for key, commit in commits.items()
            if key not in before.fingerprints
            or max(labels.kept(commit), default=0) > before.highest
        ]
        prints = frozenset(commits)

    tags = {} if prefix else _tags(view, before, listing, only_grew, new)
    changes = branches.differences(before.branches, view.branches)
    wanted = tags | {naming.remote_ref(prefix, ref): id for ref, id in changes.items()}
    wanted[naming.note(prefix, naming.REMOVALS)] = record = naming.removals_commit(record, batch)
    ledger = before.effects if local.ledger.tree == before.effects_tree else local.ledger.tip
    wanted[naming.remote_ref(prefix, refs.EFFECTS)] = ledger
    if prefix and naming.agent_at(prefix) is None:
        wanted[prefix + naming.NAME_BRANCH] = naming.write_name(batch, local.name)
    updates = {ref: id for ref, id in wanted.items() if id != listing.refs.get(ref)}
    if updates and before.branches:
        # A server checks only the refs that a push changes. With this one changed by every push,
        # two pushes at once can't both succeed.
        updates[naming.note(prefix, naming.LAST_PUSH)] = write_message(batch, os.urandom(8).hex())
        updates[naming.remote_ref(prefix, refs.MAIN)] = view.main
    step_tags = [name for name, id in tags.items() if id]
    after = remote_state.from_view(local.repository.disk, view, prints, step_tags)
    after = after._replace(prefix=prefix, removals=record)
    after = after._replace(effects=ledger, effects_tree=local.ledger.tree)
    return _Plan(local, before, after, new, updates, effects)


def _require_fit_to_send(plans: list[_Plan], remote: Remote, allow_secrets: bool) -> None:
    """Refuses removed checkpoints and, unless they are allowed, secrets and purged texts."""
    outgoing = []
    for plan in (plan for plan in plans if plan.new or plan.effects):
        local = plan.local
        record = removals.read(local.view.objects, local.removals_tip)
        if numbers := sorted(c.number for c in plan.new if removals.uid(c) in record):
            raise ConflictError(
                f"Nothing was pushed, because @{numbers[0]} of {local.name!r} was pruned in "
                "another copy, and stays here only because this history needs it. Once it no "
                "longer does, `gitstate pull` drops it. To keep it, fork the agent."
            )
        purges = record.of_kind("purge")
        outgoing.append(
            secret_gate.Outgoing(local.name, local.view.objects, plan.new, purges, plan.effects)
        )
    if not allow_secrets:
        secret_gate.require_no_secrets(outgoing, remote.progress)


def _offer(quarantine: Quarantine, plans: list[_Plan], batch: Batch) -> None:
    """Puts the objects where git finds them. It borrows some agents', and gets a copy of others."""
    lent = copies.lend(quarantine, [plan.local for plan in plans])
    sources: dict[bytes, ObjectStore] = {}
    for local in (plan.local for plan in plans):
        # Otherwise a power cut could take a save that the remote has, which would look pruned.
        with copies.unless_read_only():
            if local.view.generation:
                local.repository.disk.sync_file(journal.FILE)
        if local not in lent:
            objects, tips = local.view.objects, [*local.view.branches.values(), local.removals_tip]
            found = objects.reachable(filter(None, [*tips, local.ledger.tip]), check_files=False)
            sources |= dict.fromkeys(found, objects)

    def read(id: bytes) -> tuple[int, bytes]:
        return batch.objects.get(id) or sources[id].read(id)

    packing.write_pack(quarantine.disk, {**sources, **batch.objects}.keys(), read)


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


def _record(url: str, plan: _Plan) -> PushReport:
    """Remembers what the remote now holds. Without that, the next transfer only takes longer."""
    local, repository = plan.local, plan.local.repository
    # A pull that was killed may have left what it removed on the disk. Only the old state shows it.
    must_tidy = plan.before.branches and plan.before.has_removals_since(local.last_seen)
    lock = writer.writing if must_tidy else writer.exclusive
    if plan.after != local.remembered or remote_state.last_url(repository.disk) != url:
        timeout, unless_deleted = local.handle.location.lock_timeout, suppress(ConflictError)
        with copies.unless_read_only(), unless_deleted, lock(repository, timeout):
            if must_tidy:
                rewriting.drop_unreachable(repository)
            # Another transfer may have seen the remote later, or the agent may be a new one.
            is_current = urls.recorded(repository.disk, url) == local.remembered
            if is_current and repository.view().highest >= local.view.highest:
                remote_state.write(repository.disk, url, plan.after)
                remote_state.remember_url(repository.disk, url)
    assert local.view.head
    head, sent = describe(local.view.head), len(plan.new)
    dropped = len(plan.before.fingerprints - plan.after.fingerprints)
    # A backup after every save would crowd out the events that matter.
    if plan.updates and INSIDE_A_HOOK not in os.environ and repository.exists():
        local.handle.record("push", f"sent {sent} to {url}", head.number, dropped=dropped)
    return PushReport(
        local.name, url, head, sent, dropped, bool(plan.updates), effects=len(plan.effects)
    )
