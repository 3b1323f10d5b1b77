"""Pruning: which checkpoints to keep, and the report that the caller gets."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from gitstate import encoding
from gitstate._util.times import parse_time
from gitstate.core import packer
from gitstate.core.backend import again_if_stale
from gitstate.core.checkpoint import Ref, find, require_ref
from gitstate.core.graphs import place_of
from gitstate.core.handle import Handle
from gitstate.errors import InvalidInputError
from gitstate.repo import pruning
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView

NEEDS = "gitstate.needs"
"""The key in `meta` that lists, by number, the checkpoints that a prune must keep with this one."""


@dataclass(frozen=True)
class PruneReport:
    """What a prune or a `gc` did, or on a dry run would do. Checkpoints are given by number."""

    kept: tuple[int, ...]
    dropped: tuple[int, ...]
    abandoned: tuple[int, ...]
    """Those of the kept that are on abandoned branches."""
    bytes_before: int
    bytes_after: int
    abandoned_bytes: int
    held_by: tuple[str, ...]
    """Stock git's refs, reflogs and work trees, if they keep dropped checkpoints on the disk."""
    dry_run: bool

    @property
    def bytes_freed(self) -> int:
        return max(0, self.bytes_before - self.bytes_after)

    def __repr__(self) -> str:
        counts = f"kept={len(self.kept)} dropped={len(self.dropped)} bytes_freed={self.bytes_freed}"
        return f"<PruneReport {counts}{' (dry run)' if self.dry_run else ''}>"


def prune(
    handle: Handle,
    keep_last: int | None,
    older_than: timedelta | datetime | str | None,
    keep: Ref | Collection[Ref],
    abandoned: bool,
    drop: Ref | Collection[Ref],
    force: bool,
    dry_run: bool,
) -> PruneReport:
    """See `Agent.prune`. A checkpoint stays if any rule keeps it."""
    if keep_last is not None and (type(keep_last) is not int or keep_last < 1):
        raise InvalidInputError(
            f"Can't keep the last {keep_last!r} checkpoints: a prune keeps at least one. "
            "To remove them all, delete the agent."
        )
    keep_refs, drop_refs = _as_refs(keep, "keep"), _as_refs(drop, "drop")
    cutoff = None if older_than is None else parse_time(older_than)
    thins_main = keep_last or cutoff or (keep_refs and not (abandoned or drop_refs))
    if not (thins_main or abandoned or drop_refs):
        raise InvalidInputError(
            "Say what the prune should keep or take: keep_last (--keep-last), older_than "
            "(--older-than), keep (--keep) or abandoned (--abandoned)."
        )
    if force and not drop_refs:
        raise InvalidInputError("force applies only to `drop`. Name what to drop, or leave it out.")
    repository = handle.repository
    forced = {ref for ref in drop_refs if force and type(ref) is int}

    def choose(view: ReadView, main: list[Commit], others: list[Commit]) -> set[bytes]:
        handle.guard()
        kept = main
        if thins_main:
            kept = main[: keep_last or 1] + [c for c in main if cutoff and c.time >= cutoff]
        if not abandoned:
            kept = kept + [c for c in others if not cutoff or c.time >= cutoff]
        dropped = {find(repository, view, ref).id for ref in drop_refs if ref not in forced}
        dropped |= {c.id for c in (*main, *others) if c.number in forced}
        kept = [main[0], *(commit for commit in kept if commit.id not in dropped)]
        named = [find(repository, view, ref) for ref in keep_refs]
        ids = with_needs(kept + named, [*others, *main])
        return (ids - dropped) | {commit.id for commit in named} if force else ids

    return _run(handle, choose, dry_run=dry_run)


def gc(handle: Handle) -> PruneReport:
    report = _run(handle, lambda view, *branches: view.commits().keys(), thorough=True)
    packer.pack(handle.repository)
    return report


@again_if_stale
def _run(
    handle: Handle, choose: pruning.Chooser, *, dry_run: bool = False, thorough: bool = False
) -> PruneReport:
    from gitstate.core.labels import carried

    def numbers(commits: list[Commit]) -> tuple[int, ...]:
        return tuple(sorted(commit.number for commit in commits))

    head, timeout = handle.checkpoint(), handle.location.lock_timeout
    with handle.explaining("prune"):
        done = pruning.prune(
            handle.repository, choose, carried, timeout, dry_run=dry_run, thorough=thorough
        )
    report = PruneReport(
        numbers(done.kept),
        numbers(done.dropped),
        numbers(done.abandoned),
        done.bytes_before,
        done.bytes_after,
        done.abandoned_bytes,
        tuple(done.held_by),
        dry_run,
    )
    if report.dropped and not dry_run:
        cause = f"dropped {len(report.dropped)} and kept {len(report.kept)}"
        handle.record("prune", cause, head.number, bytes_freed=report.bytes_freed)
    return report


def _as_refs(refs: Ref | Collection[Ref], action: str) -> list[Ref]:
    is_one = isinstance(refs, Ref) or not isinstance(refs, Iterable)
    given: Any = [refs] if is_one else refs
    return [require_ref(ref, action) for ref in given]


def with_needs(kept: list[Commit], everything: list[Commit]) -> set[bytes]:
    """The ids of the kept commits, and of those that they list under `NEEDS`, recursively."""
    by_number = {commit.number: commit for commit in everything}
    # A graph goes on from anyone's save to its thread with its own last commit before that.
    graphs_last: dict[bytes | None, Commit] = {}
    for commit in sorted(everything, key=lambda commit: commit.number):
        if last := (commit if place_of(commit) else graphs_last.get(commit.parent)):
            graphs_last[commit.id] = last
    kept = kept + [graphs_last[commit.id] for commit in kept if commit.id in graphs_last]
    ids: set[bytes] = set()
    while kept:
        commit = kept.pop()
        if commit.id not in ids and NEEDS.encode() in commit.meta:
            needs = encoding.loads(commit.meta).get(NEEDS)
            numbers = [n for n in needs if type(n) is int] if isinstance(needs, list) else []
            kept += [by_number[number] for number in numbers if number in by_number]
        ids.add(commit.id)
    return ids
