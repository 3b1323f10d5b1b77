"""Checking every stored byte of an agent, and fixing what can be fixed."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from gitstate._util.files import explaining_failures
from gitstate.core.handle import Handle
from gitstate.core.parts import parts_of
from gitstate.encoding.raw_text import DictKeys
from gitstate.errors import GitStateError, StorageError
from gitstate.repo import fsck_repair, layout, refs
from gitstate.repo.commits import Commit
from gitstate.repo.fsck import Findings, Problem, check
from gitstate.repo.lock import locked
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import Repository

_logger = logging.getLogger("gitstate")


@dataclass(frozen=True)
class VerifyReport:
    """What `verify` found. After a fix, `problems` are those that were left."""

    checkpoints: int
    """How many checkpoints are intact."""
    problems: tuple[Problem, ...]
    fixed: tuple[Problem, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def damaged(self) -> tuple[int, ...]:
        """The checkpoints that can't be read, or that the fix took off their branch."""
        found = (*self.problems, *self.fixed)
        return tuple(sorted({number for problem in found for number in problem.checkpoints}))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "ok" if self.ok else " ".join(problem.message for problem in self.problems[:3])
        return f"<VerifyReport {self.checkpoints} whole, {len(self.fixed)} fixed: {verdict}>"


def verify(handle: Handle, fix: bool) -> VerifyReport:
    with handle.explaining("verify"):
        agent, timeout = handle.cached, handle.location.lock_timeout
        with (repository := agent.repository).fetched(afresh=True):
            if not repository.exists():
                raise handle.missing()
            if repository.is_cache:
                report = _scan(repository)
            else:
                report = (_fix if fix else _check)(repository, timeout)
    if repository.is_cache and fix and not report.ok:
        _logger.warning(
            "The fault is in the database's own rows, which a fix leaves alone. Restore them from "
            "the server's backup, or copy %s into a folder store and fix it there.",
            repository.disk.root,
        )
    if fix or not report.ok:
        agent.encoders = {}
        with suppress(OSError):  # So that the next save reads every file again, too.
            repository.disk.remove(layout.STAT_CACHE)
        repository.forget()
    for problem in report.fixed:
        handle.record("fix", problem.message, code=problem.code)
    return report


def _fix(repository: Repository, timeout: float) -> VerifyReport:
    before = fsck_repair.fix(repository, timeout).problems
    after = _scan(repository)
    fixed = tuple(problem for problem in before if problem not in after.problems)
    return VerifyReport(after.checkpoints, after.problems, fixed)


def _check(repository: Repository, timeout: float) -> VerifyReport:
    try:
        if (report := _scan(repository)).ok:
            return report
    except FileNotFoundError:
        report = None
    # A write in progress looks like damage, so look again under the write lock.
    layout.require_no_links(repository.disk)
    try:
        with explaining_failures("lock"), locked(repository.disk, layout.LOCK, timeout):
            return _scan(repository)
    except StorageError:
        return _scan(repository) if report is None else report  # A read-only copy has no writer.


def _scan(repository: Repository) -> VerifyReport:
    found = check(Repository(repository.disk.root, repository.name))  # With nothing cached.
    if (tip := found.branches.get(refs.MAIN)) in found.valid:
        _check_keys(repository.objects, found.commits[tip], found)
    return VerifyReport(len(found.valid), tuple(found.problems))


def _check_keys(objects: ObjectStore, head: Commit, found: Findings) -> None:
    """The first release's purge could give a large dict one key twice. A save would carry it on."""
    keys = DictKeys(objects, b"PURGED-")
    with suppress(GitStateError):  # Loading a malformed state says what is wrong with it.
        if any(map(keys.has_repeats_below, parts_of(objects, head).values())):
            found.report(
                "keys",
                f"A purge left a dict in @{head.number} with one key twice, so `load` and `get` "
                "disagree. Load the state and save it again, which keeps the later value.",
            )
