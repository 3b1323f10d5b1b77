"""One agent's checkpoints: a thin face on saving, history and the repository."""

from __future__ import annotations

import copy
import enum
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from gitstate import events, maintenance
from gitstate.agent_history import AgentHistory
from gitstate.asynchronous import in_thread
from gitstate.checkpoint import Checkpoint, Ref, State, describe, find, read_state
from gitstate.encoding.lifting import Unknown
from gitstate.errors import (
    ConflictError,
    InvalidInputError,
)
from gitstate.maintenance import PruneReport, Retention, VerifyReport
from gitstate.repo import branches, forking, pruning, writer
from gitstate.repo.commits import Commit
from gitstate.repo.repository import Repository, View
from gitstate.saving import OMITTED, Draft, Edit, checked_name, encoded_meta

if TYPE_CHECKING:
    from gitstate.store import Store

_Position = tuple[int, datetime] | None
"""Which checkpoint `main` is at, in terms that a prune does not change."""


class _Any(enum.Enum):
    ANY = "any"

    def __repr__(self) -> str:
        return "ANY"


ANY: Final = _Any.ANY
"""As `expect`: write whoever else has written."""


class Agent(AgentHistory):
    """One agent's history. Get it from `Store.agent`; threads and processes may share it."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        self._seen: tuple[_Position, ...] = ()

    def save(
        self,
        step: str,
        memory: Any = OMITTED,
        decisions: list[Any] | None = None,
        *,
        meta: Mapping[str, Any] | None = None,
        extra: Any = OMITTED,
        parent: Ref | None = None,
        expect: Checkpoint | int | _Any | None = None,
        time: datetime | None = None,
    ) -> Checkpoint:
        """Commits the state. `memory` or `decisions` that is left out is carried forward.

        `parent` continues from an earlier checkpoint, as a restore would. With `expect` (a
        checkpoint, its number, or 0 for none yet) it raises `ConflictError` unless that is
        still the newest. `time` dates a step that happened earlier.
        """
        _require_list(decisions)

        def edit(draft: Draft) -> None:
            if memory is not OMITTED:
                draft.replace("memory", memory)
            if decisions is not None:
                draft.replace("decisions", decisions)

        return self._write(step, edit, meta, extra, parent, ANY if expect is None else expect, time)

    def append(
        self,
        step: str,
        memory: Mapping[Any, Any] | list[Any] | None = None,
        decisions: list[Any] | None = None,
        *,
        set: Mapping[Any, Any] | None = None,
        meta: Mapping[str, Any] | None = None,
        extra: Any = OMITTED,
        expect: Checkpoint | int | _Any | None = None,
        time: datetime | None = None,
    ) -> Checkpoint:
        """Commits the last state with these lists extended and the keys in `set` replaced.

        It costs only the change. It raises `ConflictError` if someone else has written since
        this object last read or wrote the newest checkpoint, unless `expect` is `ANY`.
        """
        _require_list(decisions)

        def edit(draft: Draft) -> None:
            if memory is not None or set is not None:
                draft.extend("memory", memory, set)
            if decisions:
                draft.extend("decisions", decisions)

        return self._write(step, edit, meta, extra, None, expect, time)

    def load(
        self, ref: Ref | None = None, *, plain: bool = False, unknown: Unknown | None = None
    ) -> State:
        """The state at `ref`, by default the newest. It moves nothing.

        With `plain`, objects of registered classes come back as their fields. `unknown` is given
        the `Record` of each object whose class is not registered, and returns what stands for it.
        """

        def read(repository: Repository, view: View) -> State:
            commit = find(repository, view, ref)
            state = read_state(view.objects, commit, plain=plain, unknown=unknown)
            if commit.id == view.main or not self._seen:
                self._seen = (_position(view.head),)
            return state

        return self._read(read)

    def resume(self, default: Any = OMITTED) -> State:
        """The newest state; where there is none yet, one with a copy of `default` as its memory."""
        if self.head:
            return self.load()
        self._seen = (None,)
        return State({} if default is OMITTED else copy.deepcopy(default), [], None)

    def restore(self, ref: Ref) -> State:
        """Makes `ref` the newest checkpoint. Those after it stay, on an abandoned line."""
        with self._writing("restore") as (repository, view):
            left, target = find(repository, view, None), find(repository, view, ref)
            state = read_state(view.objects, target)
            if target.id != left.id:
                self._seen = (*self._seen, _position(target)) if self._seen else ()
                changes = branches.checkout(repository, view, target)
                writer.commit(repository, {}, changes, view.highest)
                cause = f"from @{left.number} to @{target.number}"
                self._record("restore", cause, target.number, left=left.number)
            self._seen = (_position(target),)
        return state

    def fork(self, ref: Ref | None, name: str) -> Agent:
        """A new agent with this one's history up to `ref`."""
        fork = self.store.agent(name)

        def copy_line(repository: Repository, view: View) -> bool:
            tip = find(repository, view, ref)
            return self.store._create(
                fork.name, lambda disk: forking.copy_line(view.objects, tip, disk)
            )

        if not self._read(copy_line, action="fork"):
            raise ConflictError(
                f"There is already an agent {fork.name!r}. Choose another name, or delete it first."
            )
        return fork

    def prune(
        self,
        keep_last: int | None = None,
        *,
        older_than: timedelta | datetime | str | None = None,
        keep: Ref | Collection[Ref] = (),
        abandoned: bool = False,
        drop: Ref | Collection[Ref] = (),
        dry_run: bool = False,
    ) -> PruneReport:
        """Removes checkpoints from the disk for good. The newest always stays.

        On the live line a checkpoint stays if it is among the last `keep_last`, is newer than
        `older_than`, or is named in `keep`. Abandoned lines stay, but for `abandoned` and
        `older_than`. `drop` names single checkpoints to take.
        """
        retention = Retention(self._repository, keep_last, older_than, keep, abandoned, drop)
        return self._prune(retention, dry_run=dry_run)

    def gc(self) -> PruneReport:
        """Packs the repository as small as it will go. Every checkpoint stays."""
        return self._prune(lambda view, *lines: view.commits().keys(), thorough=True)

    def verify(self, *, fix: bool = False) -> VerifyReport:
        """Checks every stored byte.

        `fix` rebuilds what can be rebuilt and takes damaged checkpoints off their lines, so that
        the agent goes on from its newest whole one. What can't be read is set aside, not deleted.
        """
        with self._explaining("verify"):
            saver = self.store._saver(self.name)
            if not saver.repository.exists():
                raise self.store._missing(self.name)
            report = maintenance.verify(saver.repository, self.store.lock_timeout, fix=fix)
        if fix or not report.ok:
            saver.forget()
            saver.repository.forget()
        for problem in report.fixed:
            self._record("fix", problem.message, code=problem.code)
        return report

    asave = in_thread(save)
    aappend = in_thread(append)
    aload = in_thread(load)
    aresume = in_thread(resume)
    arestore = in_thread(restore)
    afork = in_thread(fork)
    aprune = in_thread(prune)
    averify = in_thread(verify)

    @contextmanager
    def _writing(self, action: str) -> Iterator[tuple[Repository, View]]:
        self.checkpoint()
        with self._explaining(action):
            repository = self._repository
            with writer.writing(repository, self.store.lock_timeout) as view:
                yield repository, view

    def _write(
        self,
        step: str,
        edit: Edit,
        meta: Mapping[str, Any] | None,
        extra: Any,
        parent: Ref | None,
        expect: Checkpoint | int | _Any | None,
        time: datetime | None,
    ) -> Checkpoint:
        step, stored_meta = checked_name(step, "A step's name"), encoded_meta(meta)
        if not isinstance(time, datetime | None):
            raise InvalidInputError(f"time must be a datetime, not {type(time).__name__}.")

        def edit_all(draft: Draft) -> None:
            edit(draft)
            if extra is not OMITTED:
                draft.replace("extra", extra)

        store, draft = self.store, None
        with self._explaining("save"):
            saver = store._saver(self.name)
            repository = saver.repository
            if not repository.exists():
                if parent is not None:
                    raise store._missing(self.name)
                self._require_expected(None, expect)
                draft = saver.first_draft(edit_all)
                store._create(self.name)
            with writer.writing(repository, store.lock_timeout) as view:
                head = view.head
                self._require_expected(head, expect)
                base = head if parent is None else find(repository, view, parent)
                if base or not draft:
                    draft = saver.draft(view, base, edit_all)
                commit = saver.seal(view, base, draft, step, stored_meta, time)
                # If we are interrupted, it is not known which of the two is the newest.
                self._seen = (_position(head), _position(commit))
                saver.commit(view, draft, commit, durable=store.durable)
                self._seen = (_position(commit),)
        return describe(commit)

    def _require_expected(
        self, head: Commit | None, expect: Checkpoint | int | _Any | None
    ) -> None:
        if expect is ANY:
            return
        if expect is None:
            is_expected = not self._seen or _position(head) in self._seen
            next_step = "Load it and try again, or pass expect=ANY to append all the same."
        else:
            if isinstance(expect, Checkpoint):
                is_expected = _position(head) == (expect.number, expect.time)
            elif type(expect) is int:
                is_expected = (head.number if head else 0) == expect
            else:
                raise InvalidInputError(f"expect is a Checkpoint, a number or ANY, not {expect!r}.")
            next_step = "Load it and try again."
        if not is_expected:
            now = f"is now at @{head.number} {head.step!r}" if head else "now has no checkpoint"
            raise ConflictError(
                f"Someone else wrote to {self.name!r} first: it {now}, and nothing was saved. "
                + next_step
            )

    def _prune(
        self, choose: pruning.Chooser, *, dry_run: bool = False, thorough: bool = False
    ) -> PruneReport:
        head = self.checkpoint()
        with self._explaining("prune"):
            timeout = self.store.lock_timeout
            outcome = pruning.prune(
                self._repository, choose, timeout, dry_run=dry_run, thorough=thorough
            )
        report = maintenance.prune_report(outcome, dry_run)
        if report.dropped and not dry_run:
            cause = f"dropped {len(report.dropped)} and kept {len(report.kept)}"
            self._record("prune", cause, head.number, bytes_freed=report.bytes_freed)
        return report

    def _record(self, kind: str, cause: str, checkpoint: int | None = None, **details: Any) -> None:
        events.record(self.store.path, kind, self.name, cause, checkpoint, **details)


def _position(commit: Commit | None) -> _Position:
    return (commit.number, commit.time) if commit else None


def _require_list(decisions: object) -> None:
    if decisions is not None and type(decisions) is not list:
        raise InvalidInputError(
            f"decisions must be a list, not {type(decisions).__name__}. Wrap it in one."
        )
