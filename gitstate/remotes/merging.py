"""One history from two copies of it.

Checkpoints are matched by uid, since a prune or a purge changes commit ids. The result has every
checkpoint of either side, less those that either side's record says were removed.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gitstate.core import labels
from gitstate.core.retention import with_needs
from gitstate.repo import branches, removals
from gitstate.repo.commits import Commit, fingerprint, position, write_commit
from gitstate.repo.gitobjects import Batch
from gitstate.repo.pruning import Rewritten, reparent
from gitstate.repo.remote_state import RemoteState
from gitstate.repo.repository import ReadView


class Side:
    """One copy: its checkpoints by uid, and its record of removals."""

    def __init__(self, view: ReadView, removals_tip: bytes | None) -> None:
        self.view = view
        self.removals_tip = removals_tip
        self.removals = removals.read(view.objects, removals_tip)
        self.by_id = view.commits()
        self.redacted: dict[bytes, Commit] = {}
        """By commit id, what to take in place of a checkpoint that holds a purged text."""
        self.fingerprints = {id: fingerprint(commit) for id, commit in self.by_id.items()}
        self.index({})

    def index(self, known: Mapping[bytes, str]) -> None:
        """`known` has uids by fingerprint: the first release drops them when it rewrites."""
        self.uids = {
            id: self.version(commit).uid or known.get(self.fingerprints[id]) or removals.uid(commit)
            for id, commit in self.by_id.items()
        }
        self.commits = {self.uids[id]: commit for id, commit in self.by_id.items()}
        self.head = self.uids[self.view.main] if self.view.main else None

    def version(self, commit: Commit) -> Commit:
        return self.redacted.get(commit.id, commit)

    def redact(self, versions: Mapping[bytes, Commit]) -> None:
        self.redacted |= versions
        self.fingerprints |= {id: fingerprint(commit) for id, commit in versions.items()}

    def fingerprint_of(self, uid: str) -> bytes | None:
        return self.fingerprints[self.commits[uid].id] if uid in self.commits else None

    @property
    def purges(self) -> set[str]:
        return self.removals.of_kind("purge")


class Merged(NamedTuple):
    history: Rewritten
    batch: Batch
    """The commits that had to be written anew."""
    highest: int
    uids: dict[str, Commit]
    theirs: Commit | None
    """The remote's tip, if both sides moved on and ours stays on `main`."""
    unremoved: list[Commit]
    """Checkpoints that were removed, but that this history can't do without."""


def match(ours: Side, theirs: Side) -> None:
    """Gives a checkpoint the same uid on both sides."""
    known = {
        side.fingerprints[id]: uid
        for side in (ours, theirs)
        for id, commit in side.by_id.items()
        if (uid := side.version(commit).uid)
    }
    if known:
        ours.index(known)
        theirs.index(known)


def merge(
    ours: Side, theirs: Side, seen: RemoteState, also_removed: Collection[str], was_damaged: bool
) -> Merged:
    everything = {**theirs.commits, **ours.commits}
    removed = {
        uid
        for uid in everything
        if uid in also_removed or uid in ours.removals or uid in theirs.removals
    }
    head, rival = _heads(ours, theirs, seen, removed, was_damaged)
    kept = (everything.keys() - removed) | {head}
    if removed:
        kept |= _needed(ours, theirs, kept) | _needed(theirs, ours, kept)

    batch, highest = Batch(), max(ours.view.highest, theirs.view.highest)
    written = _relinked(batch, ours, theirs, kept)
    commits = {commit.id: commit for commit in written.values()}
    tips = branches.name_branches(commits, written[head].id, commits)
    history = reparent(batch, commits, commits, tips, highest)
    # Recording the highest number may have given one commit a new id.
    replaced = [commit for id, commit in history.commits.items() if id not in commits]
    written = {uid: c if c.id in history.commits else replaced[0] for uid, c in written.items()}
    unremoved = sorted((written[uid] for uid in kept & removed), key=lambda commit: commit.number)
    return Merged(history, batch, highest, written, written[rival] if rival else None, unremoved)


def _heads(
    ours: Side, theirs: Side, seen: RemoteState, removed: set[str], was_damaged: bool
) -> tuple[str, str | None]:
    """The new tip of `main`; and the remote's, if neither side's move follows from the other's."""
    assert theirs.head
    left = {head for head in (ours.head, theirs.head) if head and head not in removed}
    if not left:
        survivors = [
            (commit.number, uid)
            for uid, commit in (*ours.commits.items(), *theirs.commits.items())
            if uid not in removed
        ]
        return max(survivors)[1] if survivors else ours.head or theirs.head, None
    if len(left) == 1 or not ours.head:
        return left.pop(), None
    was_ours_there = ours.fingerprint_of(ours.head) in seen.fingerprints
    was_theirs_there = theirs.fingerprint_of(theirs.head) in seen.fingerprints
    # Falling back, through damage here or an old backup there, is not a move that anyone chose.
    if was_damaged and was_ours_there and theirs.head not in ours.commits:
        return theirs.head, None
    if theirs.view.highest < seen.highest and theirs.head in ours.commits:
        return ours.head, None
    we_moved = position(ours.commits[ours.head]) != seen.head
    they_moved = position(theirs.commits[theirs.head]) != seen.head
    if we_moved != they_moved:
        return ours.head if we_moved else theirs.head, None
    # A side that already has the other's new tip made its move knowing of it.
    we_knew = theirs.head in ours.commits and not was_theirs_there
    they_knew = ours.head in theirs.commits and not was_ours_there
    if we_knew != they_knew:
        return ours.head if we_knew else theirs.head, None
    return ours.head, theirs.head


def _needed(side: Side, other: Side, kept: set[str]) -> set[str]:
    """What the side's kept checkpoints need, unless the other side has them and does without."""
    needed: set[str] = set()
    for is_shared in (False, True):
        group = {u: c for u, c in side.commits.items() if (u in other.commits) == is_shared}
        reach = group if is_shared else {u: c for u, c in side.commits.items() if u not in kept}
        starts = [commit for uid, commit in group.items() if uid in kept]
        needed |= {side.uids[id] for id in with_needs(starts, list(reach.values())[::-1])}
    return needed


def _relinked(batch: Batch, ours: Side, theirs: Side, kept: set[str]) -> dict[str, Commit]:
    """Each kept checkpoint on its nearest kept ancestor. Both sides would get the same ids."""
    parents: dict[str, list[str]] = {uid: [] for uid in kept}
    for side in (ours, theirs):
        nearest: dict[bytes | None, str | None] = {None: None}
        for commit in _oldest_first(side.by_id.values()):
            uid, parent = side.uids[commit.id], nearest[commit.parent]
            nearest[commit.id] = uid if uid in kept else parent
            if parent and uid in kept:
                parents[uid].append(parent)

    # Where the two versions of a checkpoint differ, the side that knows of more purges is right.
    ahead = {ours: bool(ours.purges - theirs.purges), theirs: bool(theirs.purges - ours.purges)}
    ahead[theirs] &= not ahead[ours]
    version = max(side.view.head.version for side in (ours, theirs) if side.view.head)
    written: dict[str, Commit] = {}
    for uid in sorted(kept, key=lambda uid: (ours.commits.get(uid) or theirs.commits[uid]).number):
        holders = [side for side in (ours, theirs) if uid in side.commits]
        stored = [side.commits[uid] for side in holders]
        best = max(
            holders, key=lambda s: (ahead[s], s.version(s.commits[uid]).uid, s.fingerprint_of(uid))
        )
        ranked = sorted((ahead[side], side.version(side.commits[uid]).labels) for side in holders)
        candidates = [written[parent] for parent in parents[uid] if parent in written]
        commit = best.version(best.commits[uid])._replace(
            parent=max(candidates, key=lambda c: (c.number, c.id)).id if candidates else None,
            highest=max(each.highest for each in stored),
            version=version,
            labels=labels.united([each for _, each in ranked]),
        )
        same = [each for each in stored if each[1:] == commit[1:]]
        written[uid] = same[0] if same else write_commit(batch, commit)
    return written


def _oldest_first(commits: Iterable[Commit]) -> list[Commit]:
    return sorted(commits, key=lambda commit: commit.number)
