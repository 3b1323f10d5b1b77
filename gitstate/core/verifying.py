"""Checking every stored byte of an agent, and fixing what can be fixed."""

from dataclasses import dataclass

from gitstate._util.files import explaining_failures
from gitstate.core.handle import Handle
from gitstate.errors import StorageError
from gitstate.repo import fsck_repair, layout
from gitstate.repo.fsck import Problem, check
from gitstate.repo.lock import locked
from gitstate.repo.repository import Repository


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
        if not agent.repository.exists():
            raise handle.missing()
        report = _fix(agent.repository, timeout) if fix else _check(agent.repository, timeout)
    if fix or not report.ok:
        agent.encoders = {}
        agent.repository.forget()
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
    return VerifyReport(len(found.valid), tuple(found.problems))
