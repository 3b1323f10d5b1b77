"""Pruning and verifying: which checkpoints to keep, and the reports that callers get."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from gitstate import encoding
from gitstate._util.files import explaining_failures
from gitstate._util.times import parse_time
from gitstate.core.checkpoint import Ref, find, require_ref
from gitstate.errors import InvalidInputError, StorageError
from gitstate.repo import fsck_repair, layout, pruning
from gitstate.repo.commits import Commit
from gitstate.repo.fsck import Problem, survey
from gitstate.repo.lock import locked
from gitstate.repo.repository import ReadView, Repository

NEEDS = "gitstate.needs"
"""The key in `meta` that lists, by number, the checkpoints that a prune must keep with this one."""


@dataclass(frozen=True)
class PruneReport:
    """What a prune or a `gc` did, or on a dry run would do. Checkpoints are given by number."""

    kept: tuple[int, ...]
    dropped: tuple[int, ...]
    abandoned: tuple[int, ...]
    """Those of the kept that are on abandoned lines."""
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


@dataclass(frozen=True)
class VerifyReport:
    """What `verify` found. After a fix, `problems` are those that were left."""

    checkpoints: int
    """How many checkpoints are whole."""
    problems: tuple[Problem, ...]
    fixed: tuple[Problem, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def damaged(self) -> tuple[int, ...]:
        """The checkpoints that can't be read, or that the fix took off their line."""
        found = (*self.problems, *self.fixed)
        return tuple(sorted({number for problem in found for number in problem.checkpoints}))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "ok" if self.ok else " ".join(problem.message for problem in self.problems[:3])
        return f"<VerifyReport {self.checkpoints} whole, {len(self.fixed)} fixed: {verdict}>"


class Retention:
    """A prune's rules. A checkpoint stays if any rule keeps it."""

    def __init__(
        self,
        repository: Repository,
        keep_last: int | None = None,
        older_than: timedelta | datetime | str | None = None,
        keep: Ref | Collection[Ref] = (),
        abandoned: bool = False,
        drop: Ref | Collection[Ref] = (),
    ) -> None:
        if keep_last is not None and (type(keep_last) is not int or keep_last < 1):
            raise InvalidInputError(
                f"Can't keep the last {keep_last!r} checkpoints: a prune keeps at least one. "
                "To remove them all, delete the agent."
            )
        self._repository, self._keep_last, self._abandoned = repository, keep_last, abandoned
        self._keep, self._drop = _as_refs(keep, "keep"), _as_refs(drop, "drop")
        self._cutoff = None if older_than is None else parse_time(older_than)
        is_keep_alone = bool(self._keep) and not (abandoned or self._drop)
        self._thins_live_line = bool(keep_last or self._cutoff or is_keep_alone)
        if not (self._thins_live_line or abandoned or self._drop):
            raise InvalidInputError(
                "Say what the prune should keep or take: keep_last (--keep-last), older_than "
                "(--older-than), keep (--keep) or abandoned (--abandoned)."
            )

    def __call__(self, view: ReadView, live: list[Commit], abandoned: list[Commit]) -> set[bytes]:
        cutoff = self._cutoff
        kept = live
        if self._thins_live_line:
            recent = [commit for commit in live if cutoff and commit.time >= cutoff]
            kept = live[: self._keep_last or 1] + recent
        if not self._abandoned:
            kept = kept + [commit for commit in abandoned if not cutoff or commit.time >= cutoff]
        dropped = {find(self._repository, view, ref).id for ref in self._drop}
        kept = [live[0], *(commit for commit in kept if commit.id not in dropped)]
        kept += [find(self._repository, view, ref) for ref in self._keep]
        return with_needs(kept, [*abandoned, *live])


def prune_report(outcome: pruning.Outcome, dry_run: bool) -> PruneReport:
    def numbers(commits: Sequence[Commit]) -> tuple[int, ...]:
        return tuple(sorted(commit.number for commit in commits))

    return PruneReport(
        numbers(outcome.kept),
        numbers(outcome.dropped),
        numbers(outcome.abandoned),
        outcome.bytes_before,
        outcome.bytes_after,
        outcome.abandoned_bytes,
        tuple(outcome.held_by),
        dry_run,
    )


def verify(repository: Repository, timeout: float, *, fix: bool) -> VerifyReport:
    def look() -> VerifyReport:
        found = survey(Repository(repository.disk.root, repository.name))
        return VerifyReport(len(found.whole), tuple(found.problems))

    if fix:
        before = fsck_repair.fix(repository, timeout).problems
        after = look()
        fixed = tuple(problem for problem in before if problem not in after.problems)
        return VerifyReport(after.checkpoints, after.problems, fixed)
    try:
        if (report := look()).ok:
            return report
    except FileNotFoundError:
        report = None
    # A writer at work looks like damage, so look again with it shut out.
    layout.require_no_links(repository.disk)
    try:
        with explaining_failures("lock"), locked(repository.disk, layout.LOCK, timeout):
            return look()
    except StorageError:
        return look() if report is None else report  # A read-only copy has no writer.


def _as_refs(refs: Ref | Collection[Ref], action: str) -> list[Ref]:
    is_one = isinstance(refs, Ref) or not isinstance(refs, Iterable)
    given: Any = [refs] if is_one else refs
    return [require_ref(ref, action) for ref in given]


def with_needs(kept: list[Commit], everything: list[Commit]) -> set[bytes]:
    by_number = {commit.number: commit for commit in everything}
    ids: set[bytes] = set()
    while kept:
        commit = kept.pop()
        if commit.id not in ids and NEEDS.encode() in commit.meta:
            needs = encoding.loads(commit.meta).get(NEEDS)
            numbers = [n for n in needs if type(n) is int] if isinstance(needs, list) else []
            kept += [by_number[number] for number in numbers if number in by_number]
        ids.add(commit.id)
    return ids
