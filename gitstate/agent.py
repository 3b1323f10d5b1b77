"""`Agent`: the public face of one agent's checkpoints."""

from __future__ import annotations

import copy
import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import datetime, timedelta
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from gitstate._util.progress import Progress
from gitstate._util.threads import in_thread, require_blocking
from gitstate.core import edits, reading, restoring, retention, saving, verifying
from gitstate.core.checkpoint import Checkpoint, Ref, State, find
from gitstate.core.edits import OMITTED
from gitstate.core.handle import Handle
from gitstate.core.location import Location, folder_path
from gitstate.core.parts import StatePath
from gitstate.core.retention import PruneReport
from gitstate.core.saving import ANY, Expected
from gitstate.core.side_log import SideLog
from gitstate.core.verifying import VerifyReport
from gitstate.encoding.deserializing import Unknown
from gitstate.errors import ConflictError
from gitstate.history.queries import AgentQueries, handle_of
from gitstate.repo.repository import ReadView, Repository

P = ParamSpec("P")
T = TypeVar("T")

# `Store` imports this module, so the type of `Agent.store` is a parameter.
if TYPE_CHECKING:
    import typing_extensions

    from gitstate.core.conversation import StateRepair
    from gitstate.core.effects import Effect
    from gitstate.redaction.reports import PurgeReport
    from gitstate.remotes.reports import PullReport, PushReport
    from gitstate.transcripts import HistoryReport
    from gitstate.viewer import Page

    StoreT = typing_extensions.TypeVar("StoreT", bound=Location, default=Any)
else:
    StoreT = TypeVar("StoreT")

__all__ = ["ANY", "Agent", "Checkpoint", "Ref", "State", "handle_of"]


class Agent(AgentQueries, Generic[StoreT]):
    """One agent's history. Get it from `Store.agent`; threads and processes may share it."""

    def __init__(
        self, store: StoreT, name: str, workdir: str | os.PathLike[str] | None = None
    ) -> None:
        folder = None if workdir is None else folder_path(workdir, "the agent's working folder")
        super().__init__(Handle(store, name, folder))
        self.store = store
        self._default: Any = OMITTED
        """The default memory that `resume` returned. The first checkpoint builds on it."""

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} in {self.store.address}>"

    def __copy__(self) -> Self:
        # Each copy has its own handle, so that one's write is a conflict for the other's append.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _handle=copy.copy(self._handle))
        return twin

    def save(
        self,
        step: str,
        memory: Any = OMITTED,
        decisions: list[Any] | None = None,
        *,
        meta: Mapping[str, Any] | None = None,
        extra: Any = OMITTED,
        parent: Ref | None = None,
        expect: Expected = None,
        time: datetime | None = None,
        validate: bool | StatePath = False,
    ) -> Checkpoint:
        """Commits the state. `memory` or `decisions` that is left out is carried forward.

        `parent` continues from an earlier checkpoint, as a restore would. With `expect` (a
        checkpoint, its number, or 0 for none yet) it raises `ConflictError` unless that is
        still the newest. `time` dates a step that happened earlier. `validate` refuses a broken
        conversation in `memory["messages"]`, or at the path that it names.
        """
        seen = self._handle.seen_sizes if expect is None else {}
        edit = edits.replacing(memory, decisions, OMITTED if seen else self._default)
        options = saving.Options(meta, extra, time, validate, parent, seen)
        return saving.save(self._handle, step, edit, ANY if expect is None else expect, options)

    def append(
        self,
        step: str,
        memory: Mapping[Any, Any] | list[Any] | None = None,
        decisions: list[Any] | None = None,
        *,
        set: Mapping[Any, Any] | None = None,
        drop: Mapping[Any, int] | None = None,
        meta: Mapping[str, Any] | None = None,
        extra: Any = OMITTED,
        expect: Expected = None,
        time: datetime | None = None,
        validate: bool | StatePath = False,
    ) -> Checkpoint:
        """Commits the last state with these lists extended and the keys in `set` replaced.

        Each list in `drop` first loses that many items from its end. It costs only the change.
        It raises `ConflictError` if someone else has written since this object last read or wrote
        the newest checkpoint, unless `expect` is `ANY`.
        """
        edit = edits.extending(memory, decisions, set, drop, self._default)
        options = saving.Options(meta, extra, time, validate)
        return saving.save(self._handle, step, edit, expect, options)

    def update(
        self,
        step: str,
        entries: Mapping[str, Any],
        remove: Collection[str] = (),
        *,
        meta: Mapping[str, Any] | None = None,
        expect: Expected = None,
    ) -> Checkpoint:
        """Commits the memory with these keys set and those removed, and all its keys sorted.

        It is for a memory that is a large table: this and a `get` of one key then cost about the
        same at any size. `expect` is as in `append`.
        """
        edit = edits.updating(entries, remove, self._default)
        return saving.save(self._handle, step, edit, expect, saving.Options(meta))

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
        return reading.load(self._handle, ref, plain, unknown, validate)

    def resume(self, default: Any = OMITTED, *, files: bool = False) -> State:
        """The newest state; where there is none yet, one with a copy of `default` as its memory.

        This object's first `append` then adds to `default`, as it would to a saved memory.
        With `files`, the working folder is put back too, as by a restore, and made if missing.
        """
        files = restoring.wants_files(self._handle, files or False)
        if self.head:
            return restoring.resume_files(self._handle) if files else self.load()
        self._handle.note_head(None)
        self._default = copy.deepcopy(default)
        return State({} if default is OMITTED else copy.deepcopy(default), [], None)

    def restore(self, ref: Ref, *, files: bool | None = None) -> State:
        """Makes `ref` the newest checkpoint. Those after it stay, on an abandoned branch.

        The working folder goes back too, unless `files` is False. Any changes in it that no
        checkpoint holds are saved first, as the step `unsaved`.
        """
        return restoring.restore(self._handle, ref, files)

    def export_files(self, ref: Ref, folder: str | os.PathLike[str]) -> None:
        """Writes the checkpoint's files into a new or empty folder. It moves nothing."""
        from gitstate.core import workdirs

        workdirs.export(self._handle, ref, folder_path(folder, "a new or empty folder"))

    def check(
        self,
        ref: Ref | None = None,
        path: StatePath | None = None,
        *,
        ready: bool = False,
        format: str | None = None,
        model: str | None = None,
    ) -> HistoryReport:
        """Checks the conversation at `path`, by default wherever the memory has one."""
        from gitstate.core import rollback

        def read(repository: Repository, view: ReadView) -> HistoryReport:
            commit = find(repository, view, ref)
            return rollback.check(view, commit, path, format=format, ready=ready, model=model)

        return self._handle.read(read)

    def view(self, *, check_every_step: bool = False) -> Page:
        """The whole run as one HTML page: a `str` to write to a file, which a notebook shows."""
        from gitstate.viewer import build_page

        return build_page(self, check_every_step=check_every_step)

    def recover(self, path: StatePath | None = None) -> State:
        """Restores the newest checkpoint whose conversation is healthy, if that is not HEAD."""
        from gitstate.core import rollback

        return rollback.recover(self._handle, path)

    def repair(
        self,
        path: StatePath | None = None,
        *,
        ready: bool = False,
        format: str | None = None,
        drop_thinking: bool = False,
        model: str | None = None,
        shorten: bool = False,
        dry_run: bool = False,
    ) -> StateRepair:
        """Saves the state with its conversation repaired, as the step `repair`, if it is broken."""
        from gitstate.core import rollback

        options = {"ready": ready, "format": format, "drop_thinking": drop_thinking}
        return rollback.repair(self._handle, path, dry_run, model=model, shorten=shorten, **options)

    def fork(self, ref: Ref | None, name: str) -> Agent[StoreT]:
        """A new agent with this one's history up to `ref`."""
        store: Any = self.store  # Its subclass may make agents in its own way.
        fork: Agent[StoreT] = store.agent(name)
        restoring.fork(self._handle, ref, fork._handle)
        return fork

    def prune(
        self,
        keep_last: int | None = None,
        *,
        older_than: timedelta | datetime | str | None = None,
        keep: Ref | Collection[Ref] = (),
        abandoned: bool = False,
        drop: Ref | Collection[Ref] = (),
        force: bool = False,
        dry_run: bool = False,
    ) -> PruneReport:
        """Removes checkpoints from the disk for good. The newest always stays.

        On `main` a checkpoint stays if it is among the last `keep_last`, is newer than
        `older_than`, or is named in `keep`. Abandoned branches stay, unless `abandoned` or
        `older_than` removes them. `drop` names checkpoints to remove. With `force` they go even
        if a kept checkpoint needs them, and a number that is already gone is no error.
        """
        return retention.prune(
            self._handle, keep_last, older_than, keep, abandoned, drop, force, dry_run
        )

    def gc(self) -> PruneReport:
        """Packs the repository as small as it will go. Every checkpoint stays."""
        return retention.gc(self._handle)

    def verify(self, *, fix: bool = False) -> VerifyReport:
        """Checks every stored byte.

        `fix` rebuilds what can be rebuilt and takes damaged checkpoints off their branches, so that
        the agent goes on from its newest intact one. What can't be read is set aside, not deleted.
        """
        return verifying.verify(self._handle, fix)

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
        from gitstate.remotes import pushing, transport

        with self._handle.explaining("push"):
            connect = transport.Remote.at(timeout, progress, interactive)
            return pushing.push(self.store, self.name, url, connect, allow_secrets)[-1]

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

        If both sides have moved on, both branches are kept and this one stays live. With
        `missing_ok`, a remote that lacks the agent is no error.
        """
        from gitstate.remotes import pulling, transport

        with self._handle.explaining("pull"):
            connect = transport.Remote.at(timeout, progress, interactive)
            return pulling.pull(self.store, self.name, url, connect, missing_ok)[0]

    def purge(
        self, text: str, *, dry_run: bool = False, progress: Progress | None = None
    ) -> PurgeReport:
        """Rewrites a text out of every checkpoint, and off the disk. Still rotate the key."""
        from gitstate.redaction import purging

        purging.require_content(self._handle)
        with self._handle.explaining("purge"):
            return purging.purge(self._handle, text, dry_run, progress or (lambda _: None))

    def once(self, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `fn` unless a call with this key has been made, and then returns that one's result.

        No kill, restore or prune makes it run again. If that call raised or its process died, it
        raises `OutcomeUnknownError`; if it is still running, it waits. Other arguments for the
        same key raise `ConflictError`.
        """
        from gitstate.core.once import once

        result: T = once(self._handle, key, fn, args, kwargs)
        return result

    @overload
    async def aonce(
        self, key: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    async def aonce(
        self, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    async def aonce(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`once` for an async function. A plain one runs in a thread."""
        from gitstate.core.once import aonce

        return await aonce(self._handle, key, fn, args, kwargs)

    def effects(self, *, after: Ref | None = None) -> list[Effect]:
        """The calls that `once` has made, oldest first.

        With `after`, those that a restore of that checkpoint would go back past, and not undo.
        """
        from gitstate.history import effects

        return effects.listed(self._handle, after)

    def resolve_effect(self, key: str, result: Any) -> None:
        """Records that the effect did happen. From now on `once` returns `result` for it."""
        from gitstate.core import effects

        effects.resolve(self._handle, key, result)

    def forget_effect(self, key: str) -> None:
        """Lets the effect run again."""
        from gitstate.core import effects

        effects.forget(self._handle, key)

    def forget_effects(
        self, *, older_than: timedelta | datetime | str | None = None, lost: bool = False
    ) -> int:
        """Drops the effects that finished before `older_than`, and counts them. They may run again.

        Unknown ones stay. `lost` lets those run again that damage took from the ledger.
        """
        from gitstate.core import effects

        return effects.forget_many(self._handle, older_than, lost)

    def retry(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt` until it raises no `ConflictError`, for up to `lock_timeout` seconds.

        The attempt reads the agent, and then writes with `expect` set to what it read.
        """
        require_blocking(attempt, "retry")
        deadline = monotonic() + self.store.lock_timeout
        while True:
            try:
                return attempt()
            except ConflictError:
                if monotonic() > deadline:
                    raise

    def side_log(self, name: str) -> SideLog:
        """Durable records outside the history, such as the results of a step that is under way."""
        return SideLog(self._handle, name)

    asave = in_thread(save)
    aappend = in_thread(append)
    aupdate = in_thread(update)
    aload = in_thread(load)
    aresume = in_thread(resume)
    arestore = in_thread(restore)
    aexport_files = in_thread(export_files)
    arecover = in_thread(recover)
    arepair = in_thread(repair)
    afork = in_thread(fork)
    aprune = in_thread(prune)
    averify = in_thread(verify)
    apush = in_thread(push)
    apull = in_thread(pull)
    apurge = in_thread(purge)
    aeffects = in_thread(effects)
    aresolve_effect = in_thread(resolve_effect)
    aforget_effect = in_thread(forget_effect)
