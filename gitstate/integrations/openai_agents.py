"""A session for the OpenAI Agents SDK in which every change is a checkpoint."""

import threading
from collections.abc import Awaitable, Callable
from itertools import dropwhile
from typing import Any, NamedTuple, TypeVar

from gitstate import ANY, Agent, Checkpoint, CorruptedSessionError, in_thread
from gitstate.integrations._conversations import KEY, read, read_last
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations._versions import importing
from gitstate.integrations._workdirs import WithFolder, Workdir, folder_of
from gitstate.transcripts import last_messages, repair_history, step_name

with importing("openai-agents", needed_by="GitSession", extra="openai-agents"):
    from agents import TResponseInputItem
    from agents.memory import (
        SessionABC,
        SessionSettings,
        coerce_session_settings,
        resolve_session_limit,
    )

__all__ = ["GitSession"]

T = TypeVar("T")

_FORMAT = "openai-responses"


_Check = Callable[[TResponseInputItem], Any]


class _End(NamedTuple):
    items: list[Any]
    span: int
    """How many stored items that is. An earlier release let None be stored among them."""
    head: Checkpoint | None
    """From before they were read, so that a write that expects it is never stale."""


class _Snapshot(NamedTuple):
    """The newest items, as the SDK's compaction asks for them."""

    items: list[Any]
    complete: bool
    replace_suffix: Callable[[int, list[Any]], Awaitable[bool]]
    replacement_tail: None = None
    tail_id: None = None


class GitSession(SessionABC):
    """Takes the place of `SQLiteSession`. The session is the store's agent named `session_id`.

    With `repair`, reading a damaged history first repairs it, as a checkpoint, and a limit is
    stretched where it would part a tool's output from its call. With `workdir`, a folder or a
    function from the session id to one, new items are saved with that folder.
    """

    def __init__(
        self,
        session_id: str,
        store: StoreOrPath = None,
        *,
        repair: bool = False,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        workdir: Workdir[str] = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or SessionSettings()
        )
        self.repair = repair
        self.agent = WithFolder(as_store(store).agent(session_id))(folder_of(workdir, session_id))
        self._mutex = threading.Lock()

    def __repr__(self) -> str:
        return f"GitSession({self.session_id!r}, {self.agent.store.address!r})"

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest `limit` items, or all of them, oldest first."""
        limit = resolve_session_limit(limit, self.session_settings)
        # Under a wrapper, the Runner learns only this way that the window may start mid-turn.
        if window := getattr(self, "_take_history_window", lambda: None)():
            window.limit = limit
        return await in_thread(self._latest)(limit)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Saves the items as one checkpoint, at a cost that doesn't grow with the history."""
        # SQLiteSession passes over None too. From `pop_item` it would mean "empty".
        if items := [item for item in items if item is not None]:
            await in_thread(self._exclusively)(lambda: self._add(items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Removes and returns the newest item. Earlier checkpoints still hold it."""
        return await self._pop_item_with_validation()

    async def clear_session(self) -> None:
        """Empties the history. Earlier checkpoints still hold it."""
        await in_thread(self._exclusively)(self._clear)

    def close(self) -> None:
        """Packs what was written. Optional, and the session stays usable."""
        self.agent.store.close()

    # The SDK's wrappers look for the next six names, which its own sessions have. They are not
    # published, so a version that lacks one falls back on the four methods above.

    _preserves_history_on_append = True
    _windowed_get_items = get_items
    _validatable_pop = pop_item

    async def _pop_item_with_validation(
        self, validate: _Check | None = None
    ) -> TResponseInputItem | None:
        """Leaves the item where it is if `validate` raises, as for a wrong key."""
        return await in_thread(self._exclusively)(lambda: self._pop(validate))

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: _Check | None = None
    ) -> Any:
        """For an automatic compaction, which replaces only what the model has seen."""
        if self._is_customised:
            return None
        found = await in_thread(self._end)(limit + 1)
        items = found.items[-limit:]

        async def replace_suffix(start: int, output: list[Any]) -> bool:
            return await in_thread(self._exclusively)(
                lambda: self._compact(items[start:], output, prune_prefix)
            )

        return _Snapshot(items, len(found.items) <= limit, replace_suffix)

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """For a compaction of everything. False makes the SDK clear and then add."""
        if self._is_customised:
            return False
        await in_thread(self._without_folder.append)("compact", set={KEY: list(items)}, expect=ANY)
        return True

    @property
    def _is_customised(self) -> bool:
        """Whether a subclass has its own way to read or write, which must not be bypassed."""
        names = ("get_items", "add_items", "clear_session")
        return any(getattr(type(self), name) is not getattr(GitSession, name) for name in names)

    @property
    def _without_folder(self) -> Agent:
        """For an edit of the history, which is no work in the folder, and may outlive it."""
        agent: Agent = self.agent.store.agent(self.agent.name)
        return agent

    def _exclusively(self, change: Callable[[], T]) -> T:
        # The mutex only spares this object's callers from retrying against each other.
        with self._mutex:
            return self.agent.retry(change)

    def _latest(self, limit: int | None) -> list[Any]:
        if limit is None or limit < 0:  # To SQLiteSession, a negative limit is none.
            return self._exclusively(self._repaired) if self.repair else self._read()[0]
        if not self.repair:
            items = read_last(self.agent, limit)
            return self._end(limit).items if any(item is None for item in items) else items
        # It may exceed the limit but never falls short: the Runner looks here for its last write.
        return last_messages(self._exclusively(self._repaired), limit, _FORMAT)

    def _read(self) -> tuple[list[Any], Checkpoint | None]:
        items, checkpoint = read(self.agent)
        return [item for item in items if item is not None], checkpoint

    def _end(self, count: int) -> _End:
        """The newest `count` items, reading only as far back as they go."""
        head, span = self.agent.head, count
        while True:
            stored = read_last(self.agent, span) if head else []
            items = [item for item in stored if item is not None]
            if len(items) == count or len(stored) < span:
                return _End(items, len(stored), head)
            span += count - len(items)

    def _add(self, items: list[Any]) -> None:
        self.agent.append(step_name(items, _FORMAT), {KEY: items}, expect=ANY)

    def _pop(self, validate: _Check | None) -> TResponseInputItem | None:
        items, span, head = self._end(1)
        if not items:
            return None
        popped: TResponseInputItem = items[0]
        if validate:
            validate(popped)
        self._without_folder.append("pop", drop={KEY: span}, expect=head)
        return popped

    def _compact(self, old: list[Any], new: list[Any], is_expired: _Check | None) -> bool:
        """Replaces the newest items in one checkpoint, unless they are no longer `old`."""
        items, span, head = self._end(len(old))
        if not old or items != old:
            return False
        if is_expired and is_expired(self.agent.get(("memory", KEY, 0), plain=True)):
            kept = dropwhile(is_expired, self._read()[0][: -len(old)])
            self._without_folder.append("compact", set={KEY: [*kept, *new]}, expect=head)
        else:
            self._without_folder.append("compact", {KEY: new}, drop={KEY: span}, expect=head)
        return True

    def _clear(self) -> None:
        if read_last(self.agent, 1):
            self._without_folder.append("clear", set={KEY: []}, expect=ANY)

    def _repaired(self) -> list[Any]:
        items, checkpoint = self._read()
        try:
            # Calls at the very end stay open: they may be waiting for a person's approval.
            repair = repair_history(items, format=_FORMAT)
        except CorruptedSessionError as error:
            if any(finding.code == "unrecognised" for finding in error.findings):
                return items  # Kinds of item that are newer than our rules are not damage.
            raise
        if repair.changes:
            codes = sorted({change.code for change in repair.changes})
            saved = self._without_folder.append(
                "repair", set={KEY: repair.messages}, meta={"faults": codes}, expect=checkpoint
            )
            changes = [str(change) for change in repair.changes]
            self.agent.store.record_event(
                "repair", ", ".join(codes), self.agent.name, saved.number, changes=changes
            )
        return repair.messages
