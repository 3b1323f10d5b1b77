"""One agent's checkpoints: a thin face on saving, history and the repository."""

from __future__ import annotations

import copy
import enum
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from gitstate._util.threads import in_thread
from gitstate.agent_history import AgentHistory
from gitstate.core import events, retention, save_hooks
from gitstate.core.checkpoint import Checkpoint, Ref, State, describe, find, read_state, require_ref
from gitstate.core.parts import StatePath
from gitstate.core.retention import PruneReport, Retention, VerifyReport
from gitstate.core.save_hooks import Save
from gitstate.core.saving import OMITTED, Draft, Request
from gitstate.encoding.deserializing import Unknown
from gitstate.errors import (
    ConflictError,
    InvalidInputError,
)
from gitstate.repo import branches, forking, pruning, writer
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

if TYPE_CHECKING:
    from gitstate.core.conversation import StateRepair
    from gitstate.remotes.reports import Progress, PullReport, PurgeReport, PushReport
    from gitstate.store import Store
    from gitstate.transcripts import HistoryRepair, HistoryReport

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
        self._default: Any = OMITTED
        """The memory that `resume` gave out, from which the first checkpoint goes on."""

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
        validate: bool | StatePath = False,
    ) -> Checkpoint:
        """Commits the state. `memory` or `decisions` that is left out is carried forward.

        `parent` continues from an earlier checkpoint, as a restore would. With `expect` (a
        checkpoint, its number, or 0 for none yet) it raises `ConflictError` unless that is
        still the newest. `time` dates a step that happened earlier. `validate` refuses a broken
        conversation in `memory["messages"]`, or at the path that it names.
        """
        _require_list(decisions)

        def edit(draft: Draft) -> None:
            if memory is not OMITTED:
                draft.replace("memory", memory)
            elif self._default is not OMITTED and not draft.parts:
                draft.replace("memory", self._default)
            if decisions is not None:
                draft.replace("decisions", decisions)

        request = Request(step, edit, meta, extra, time, validate, parent)
        return self._write(request, ANY if expect is None else expect)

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
        validate: bool | StatePath = False,
    ) -> Checkpoint:
        """Commits the last state with these lists extended and the keys in `set` replaced.

        It costs only the change. It raises `ConflictError` if someone else has written since
        this object last read or wrote the newest checkpoint, unless `expect` is `ANY`.
        """
        _require_list(decisions)
        _require_additions(memory, set)

        def edit(draft: Draft) -> None:
            if self._default is not OMITTED and not draft.parts:
                draft.extend_unsaved("memory", self._default, memory, set)
            elif memory is not None or set is not None:
                draft.extend("memory", memory, set)
            if decisions:
                draft.extend("decisions", decisions)

        return self._write(Request(step, edit, meta, extra, time, validate), expect)

    def load(
        self,
        ref: Ref | None = None,
        *,
        plain: bool = False,
        unknown: Unknown | None = None,
        validate: bool | StatePath = False,
    ) -> State:
        """The state at `ref`, by default the newest. It moves nothing.

        With `plain`, objects of registered classes come back as their fields. `unknown` is given
        the `Record` of each object whose class is not registered, and returns what stands for it.
        `validate` raises on a broken conversation, as in `save`.
        """

        def read(repository: Repository, view: ReadView) -> State:
            commit = find(repository, view, ref)
            if validate:
                from gitstate.core.conversation import require_healthy

                advice = "Mend it with agent.repair(), or go back with agent.recover()."
                require_healthy(view.objects, commit, validate, advice)
            state = read_state(view.objects, commit, plain=plain, unknown=unknown)
            if commit.id == view.main or not self._seen:
                self._seen = (_position(view.head),)
            return state

        return self._read(read)

    def resume(self, default: Any = OMITTED) -> State:
        """The newest state; where there is none yet, one with a copy of `default` as its memory.

        This object's first `append` then adds to `default`, as it would to a saved memory.
        """
        if self.head:
            return self.load()
        self._seen, self._default = (None,), copy.deepcopy(default)
        return State({} if default is OMITTED else copy.deepcopy(default), [], None)

    def restore(self, ref: Ref) -> State:
        """Makes `ref` the newest checkpoint. Those after it stay, on an abandoned line."""
        require_ref(ref, "restore")
        with self._writing("restore") as (repository, view):
            return self._check_out(repository, view, find(repository, view, ref), "restore")

    def check(
        self,
        ref: Ref | None = None,
        path: StatePath | None = None,
        *,
        ready: bool = False,
        format: str | None = None,
    ) -> HistoryReport:
        """Checks the conversation at `path`, by default `memory["messages"]`."""
        from gitstate.core.conversation import check_stored

        def read(repository: Repository, view: ReadView) -> HistoryReport:
            commit = find(repository, view, ref)
            return check_stored(view.objects, commit, path, format=format, ready=ready)

        return self._read(read)

    def recover(self, path: StatePath | None = None) -> State:
        """Restores the newest checkpoint whose conversation is healthy, if that is not HEAD."""
        from gitstate.core.conversation import newest_healthy

        with self._writing("recover") as (repository, view):
            healthy, report = newest_healthy(view.objects, view.objects.ancestry(view.main), path)
            cause = f"the conversation was broken: {report.errors[0]}" if report.errors else ""
            return self._check_out(repository, view, healthy, "rollback", cause)

    def repair(
        self,
        path: StatePath | None = None,
        *,
        ready: bool = False,
        format: str | None = None,
        drop_thinking: bool = False,
        dry_run: bool = False,
    ) -> StateRepair:
        """Saves the state with its conversation repaired, as the step `repair`, if it is broken."""
        from gitstate.core.conversation import StateRepair, repair_stored

        head = self.checkpoint()

        def read(repository: Repository, view: ReadView) -> tuple[Commit, HistoryRepair, str, Any]:
            commit = find(repository, view, head)
            options = {"ready": ready, "format": format, "drop_thinking": drop_thinking}
            return commit, *repair_stored(view.objects, commit, path, **options)

        commit, repair, part, value = self._read(read)
        saved = None
        if repair.changes and not dry_run:
            # A framework goes on from a repair with the bookkeeping of the checkpoint before it.
            meta = {retention.NEEDS: [head.number]} if "extra" in commit.sizes else None
            request = Request("repair", lambda draft: draft.replace(part, value), meta)
            saved = self._write(request, head)
            self._record("repair", " ".join(map(str, repair.changes[:5])), saved.number)
        return StateRepair(saved, repair.changes, repair.invalidates_thinking)

    def fork(self, ref: Ref | None, name: str) -> Agent:
        """A new agent with this one's history up to `ref`."""
        fork = self.store.agent(name)

        def copy_line(repository: Repository, view: ReadView) -> bool:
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
            report = retention.verify(saver.repository, self.store.lock_timeout, fix=fix)
        if fix or not report.ok:
            saver.forget()
            saver.repository.forget()
        for problem in report.fixed:
            self._record("fix", problem.message, code=problem.code)
        return report

    def push(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        allow_secrets: bool = False,
        timeout: float = 60.0,
        progress: Progress | None = None,
        interactive: bool = False,
    ) -> PushReport:
        """Sends the history to a git remote, by default the last one used.

        It raises `ConflictError` if that would undo someone's work, and `SecretsFoundError` if
        it would send a credential. It gives up after `timeout` seconds of silence. With
        `interactive`, git may ask for a password on the terminal.
        """
        from gitstate.remotes import copies, pushing

        self.checkpoint()
        with self._explaining("push"):
            remote = copies.remote_for(self.store, self.name, url, timeout, progress, interactive)
            return pushing.push(self.store, self.name, remote, allow_secrets)[0]

    def pull(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        missing_ok: bool = False,
        timeout: float = 60.0,
        progress: Progress | None = None,
        interactive: bool = False,
    ) -> PullReport:
        """Takes in a remote's saves, restores and prunes.

        If both sides have moved on, both lines are kept and this one stays live. With
        `missing_ok`, a remote that lacks the agent is no error.
        """
        from gitstate.remotes import copies, pulling

        with self._explaining("pull"):
            remote = copies.remote_for(self.store, self.name, url, timeout, progress, interactive)
            return pulling.pull(self.store, self.name, remote, missing_ok)[0]

    def purge(
        self, text: str, *, dry_run: bool = False, progress: Progress | None = None
    ) -> PurgeReport:
        """Rewrites a text out of every checkpoint, and off the disk. Still rotate the key."""
        from gitstate.redaction import purging

        self.checkpoint()
        with self._explaining("purge"):
            return purging.purge(self.store, self.name, text, dry_run, progress or (lambda _: None))

    asave = in_thread(save)
    aappend = in_thread(append)
    aload = in_thread(load)
    aresume = in_thread(resume)
    arestore = in_thread(restore)
    arecover = in_thread(recover)
    arepair = in_thread(repair)
    afork = in_thread(fork)
    aprune = in_thread(prune)
    averify = in_thread(verify)
    apush = in_thread(push)
    apull = in_thread(pull)
    apurge = in_thread(purge)

    @contextmanager
    def _writing(self, action: str) -> Iterator[tuple[Repository, ReadView]]:
        self.checkpoint()
        with self._explaining(action):
            repository = self._repository
            with writer.writing(repository, self.store.lock_timeout) as view:
                yield repository, view

    def _check_out(
        self, repository: Repository, view: ReadView, target: Commit, kind: str, reason: str = ""
    ) -> State:
        left, state = find(repository, view, None), read_state(view.objects, target)
        if target.id != left.id:
            self._seen = (_position(left), _position(target))
            writer.commit(repository, {}, branches.checkout(repository, view, target), view.highest)
            cause = f"from @{left.number} to @{target.number}" + (
                f", as {reason}" if reason else ""
            )
            self._record(kind, cause, target.number, left=left.number)
        self._seen = (_position(target),)
        return state

    def _append_text(
        self,
        step: str,
        more: Mapping[str, str | bytes],
        meta: Mapping[str, Any],
        head: Checkpoint | None,
    ) -> Checkpoint:
        """For session files. In `append`, text is far more often a mistake for `set`."""
        return self._write(
            Request(step, lambda draft: draft.extend("memory", more), meta), head or 0
        )

    def _write(self, request: Request, expect: Checkpoint | int | _Any | None) -> Checkpoint:
        store, draft = self.store, None
        with self._explaining("save"):
            saver = store._saver(self.name)
            repository, programs = saver.repository, save_hooks.executables(str(store.path))
            if not repository.exists():
                if request.parent is not None:
                    raise store._missing(self.name)
                self._require_expected(None, expect)
                draft = saver.first_draft(request)
                store._create(self.name)
            with writer.writing(repository, store.lock_timeout) as view:
                head = view.head
                self._require_expected(head, expect)
                base = head if request.parent is None else find(repository, view, request.parent)
                if view.highest or not draft:
                    draft = saver.draft(view, base, request)
                checkpoint = describe(commit := draft.commit)
                if store.pre_save or programs:
                    save = Save(self.name, checkpoint, partial(read_state, draft, commit))
                    save_hooks.before(store.path, store.pre_save, programs, save)
                # If we are interrupted, it is not known which of the two is the newest.
                self._seen = (_position(head), _position(commit))
                saver.commit(view, draft, durable=store.durable)
                self._seen = (_position(commit),)
        if store.post_save or programs:
            save = Save(self.name, checkpoint, partial(store.agent(self.name).load, checkpoint))
            save_hooks.after(store.path, store.post_save, programs, save)
        return checkpoint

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
        report = retention.prune_report(outcome, dry_run)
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
            f"decisions must be a list, not {type(decisions).__name__}. Give a list of them."
        )


def _require_additions(memory: object, replaced: object) -> None:
    additions = memory.items() if isinstance(memory, Mapping) else [("memory", memory)]
    for key, added in additions:
        if isinstance(added, str | bytes):
            raise InvalidInputError(
                f"append extends lists, and {key!r} was given text. To add it as an item, wrap it "
                "in a list. To replace the value, use `set`."
            )
        if isinstance(memory, Mapping) and isinstance(replaced, Mapping) and key in replaced:
            raise InvalidInputError(
                f"{key!r} is both extended and in `set`, which would drop the new items. Give it "
                "in one place."
            )
