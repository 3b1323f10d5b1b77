"""One history from two copies of it, given what the remote held when it was last seen.

A prune changes every commit id, so checkpoints are matched by fingerprint instead.
One that a side had and no longer has was pruned there, and goes. In any doubt it stays.
"""

from collections.abc import Mapping
from typing import NamedTuple

from gitstate.core.retention import with_needs
from gitstate.remotes.dropped import Dropped
from gitstate.repo import branches
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.gitobjects import Batch
from gitstate.repo.pruning import Rewritten, reparent
from gitstate.repo.remote_state import RemoteState, fingerprint, position, position_hash
from gitstate.repo.repository import ReadView

Fingerprint = bytes


class Side:
    """One copy's checkpoints, by fingerprint."""

    def __init__(self, view: ReadView) -> None:
        by_id = view.commits()
        fingerprints: dict[bytes | None, Fingerprint] = {
            id: fingerprint(commit) for id, commit in by_id.items()
        }
        self.view = view
        self.by_id = by_id
        self.commits = {fingerprints[id]: commit for id, commit in by_id.items()}
        self.parents = {
            key: fingerprints.get(commit.parent) for key, commit in self.commits.items()
        }
        self.head = fingerprints.get(view.main)
        self.dropped = Dropped()

    def ancestors_of(self, keys: set[Fingerprint]) -> set[Fingerprint]:
        found: set[Fingerprint] = set()
        for key in keys:
            parent = self.parents[key]
            while parent and parent not in found:
                found.add(parent)
                parent = self.parents[parent]
        return found


class Merged(NamedTuple):
    history: Rewritten
    batch: Batch
    """The commits that had to be written anew."""
    highest: int
    received: int
    dropped: int
    theirs: Commit | None
    """The remote's tip, if both sides moved on and ours stays live."""
    twins: list[tuple[Commit, Commit]]
    """Each checkpoint that one side has purged, as it was and as it is, oldest first."""


def merge(ours: Side, theirs: Side, seen: RemoteState, *, we_were_damaged: bool) -> Merged:
    """After damage here, what we lack may have been lost and not pruned, so it comes back."""
    gone = _dropped(ours, by=theirs, seen=seen) - _overwritten(ours, theirs, seen)
    gone |= {key for key in ours.commits.keys() - theirs.commits.keys() if key in theirs.dropped}
    if we_were_damaged:
        # Damage rewrites nothing, so a checkpoint that has a twin here was purged all the same.
        unsent = ours.commits.keys() - theirs.commits.keys() - seen.fingerprints
        taken = {position(ours.commits[key]) for key in unsent}
        lacking = (theirs.commits.keys() - ours.commits.keys()) & seen.fingerprints
        gone |= {key for key in lacking if position(theirs.commits[key]) in taken}
    else:
        gone |= _dropped(theirs, by=ours, seen=seen)
    everything = {**theirs.commits, **ours.commits}
    new = {position(everything[key]): key for key in everything.keys() - gone - seen.fingerprints}
    purged = {key: new[at] for key in gone if (at := position(everything[key])) in new}

    head, rival = _heads(ours, theirs, seen, purged, we_were_damaged)
    kept = (everything.keys() - gone) | {head, rival or head}
    for side in (ours, theirs) if gone else ():
        staying = [commit for key, commit in side.commits.items() if key in kept]
        needed = with_needs(staying, list(side.commits.values())[::-1])
        kept |= {key for key, c in side.commits.items() if c.id in needed and key not in purged}

    batch, highest = Batch(), max(ours.view.highest, theirs.view.highest)
    written = _relinked(batch, (ours, theirs), kept, purged)
    commits = {commit.id: commit for commit in written.values()}
    lines = branches.name_branches(commits, written[head].id, commits)
    history = reparent(batch, commits, commits, lines, highest)
    their_tip = next(
        (c for c in history.commits.values() if rival and fingerprint(c) == rival), None
    )
    received, dropped = kept - ours.commits.keys(), ours.commits.keys() - kept
    twins = [(everything[old], everything[twin]) for old, twin in purged.items()]
    twins.sort(key=lambda pair: pair[0].number)
    return Merged(history, batch, highest, len(received), len(dropped), their_tip, twins)


def _dropped(side: Side, *, by: Side, seen: RemoteState) -> set[Fingerprint]:
    """The side's checkpoints that the other one has pruned or purged."""
    lacking = side.commits.keys() - by.commits.keys()
    if not lacking:
        return set()
    # Whoever has a checkpoint once had those before it, even if we never saw that.
    implied = side.ancestors_of(side.commits.keys() & by.commits.keys())
    numbers = {commit.number for commit in by.commits.values()}
    # What this side has only purged since is no new save, if the other has no version of it.
    vanished = set(map(position_hash, seen.fingerprints - side.commits.keys()))
    vanished -= set(map(position_hash, by.commits))
    had = {key for key in lacking if key in seen.fingerprints or position_hash(key) in vanished}
    # A prune never lowers the highest number. A copy where it fell is an old backup.
    known = had if by.view.highest >= seen.highest else set()
    unseen = (lacking & implied) - seen.fingerprints
    return known | {key for key in unseen if side.commits[key].number not in numbers}


def _overwritten(ours: Side, theirs: Side, seen: RemoteState) -> set[Fingerprint]:
    """Our checkpoints whose numbers the remote now has on other saves.

    It may have been put back from a backup, or started afresh, and have dropped none on purpose.
    """
    fresh = [
        theirs.commits[key]
        for key in theirs.commits.keys() - ours.commits.keys() - seen.fingerprints
    ]
    numbers, positions = {commit.number for commit in fresh}, set(map(position, fresh))
    return {
        key
        for key, commit in ours.commits.items()
        if commit.number in numbers and position(commit) not in positions
    }


def _heads(
    ours: Side,
    theirs: Side,
    seen: RemoteState,
    purged: Mapping[Fingerprint, Fingerprint],
    we_were_damaged: bool,
) -> tuple[Fingerprint, Fingerprint | None]:
    """The live tip; and the remote's, if neither side's move follows from the other's."""
    assert theirs.head
    their_head = purged.get(theirs.head, theirs.head)
    if not ours.head or (our_head := purged.get(ours.head, ours.head)) == their_head:
        return their_head, None
    # Falling back, through damage here or an old backup there, is no move that anyone chose.
    if we_were_damaged and our_head in seen.fingerprints and their_head not in ours.commits:
        return their_head, None
    if theirs.view.highest < seen.highest and their_head in ours.commits:
        return our_head, None
    we_moved = position(ours.commits[ours.head]) != seen.head
    they_moved = position(theirs.commits[theirs.head]) != seen.head
    if we_moved != they_moved:
        return our_head if we_moved else their_head, None
    # A side that already has the other's new tip made its move knowing of it.
    we_knew = their_head in ours.commits and their_head not in seen.fingerprints
    they_knew = our_head in theirs.commits and our_head not in seen.fingerprints
    if we_knew != they_knew:
        return our_head if we_knew else their_head, None
    return our_head, their_head


def _relinked(
    batch: Batch,
    sides: tuple[Side, Side],
    kept: set[Fingerprint],
    purged: Mapping[Fingerprint, Fingerprint],
) -> dict[Fingerprint, Commit]:
    """Each kept checkpoint on its nearest kept ancestor. Both sides would get the same ids."""
    parents: dict[Fingerprint, list[Fingerprint]] = {key: [] for key in kept}
    for side in sides:
        nearest: dict[Fingerprint | None, Fingerprint | None] = {None: None}
        for key in sorted(side.commits, key=lambda key: side.commits[key].number):
            parent = nearest[side.parents[key]]
            nearest[key] = key if key in kept else purged.get(key, parent)
            if parent and key in kept:
                parents[key].append(parent)

    versions = {key: [side.commits[key] for side in sides if key in side.commits] for key in kept}
    written: dict[Fingerprint, Commit] = {}
    for key in sorted(kept, key=lambda key: versions[key][0].number):
        candidates = [written[parent] for parent in parents[key]]
        parent = max(candidates, key=lambda c: (c.number, c.id)).id if candidates else None
        highest = max(version.highest for version in versions[key])
        same = [c for c in versions[key] if (c.parent, c.highest) == (parent, highest)]
        changed = versions[key][0]._replace(parent=parent, highest=highest)
        written[key] = same[0] if same else write_commit(batch, changed)
    return written
