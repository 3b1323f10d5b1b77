"""A session for the OpenAI Agents SDK in which every change is a checkpoint."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gitstate import ANY, Agent, CorruptedSessionError, in_thread
from gitstate.integrations._conversations import KEY, read, read_last
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations._versions import importing
from gitstate.integrations._workdirs import WithFolder, Workdir, folder_of
from gitstate.transcripts import last_messages, repair_history, step_name

with importing("openai-agents", needed_by="GitSession", extra="openai-agents"):
    from agents import TResponseInputItem
    from agents.memory import SessionSettings, coerce_session_settings, resolve_session_limit

__all__ = ["GitSession"]

T = TypeVar("T")

_FORMAT = "openai-responses"


class GitSession:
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
        return f"GitSession({self.session_id!r}, {str(self.agent.store.path)!r})"

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest `limit` items, or all of them, oldest first."""
        limit = resolve_session_limit(limit, self.session_settings)
        return await in_thread(self._latest)(limit)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Saves the items as one checkpoint, at a cost that doesn't grow with the history."""
        if items:
            await in_thread(self._exclusively)(lambda: self._add(items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Removes and returns the newest item. Earlier checkpoints still hold it."""
        return await in_thread(self._exclusively)(self._pop)

    async def clear_session(self) -> None:
        """Empties the history. Earlier checkpoints still hold it."""
        await in_thread(self._exclusively)(self._clear)

    def close(self) -> None:
        """Packs what was written. Optional, and the session stays usable."""
        self.agent.store.close()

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
            return self._exclusively(self._repaired) if self.repair else read(self.agent)[0]
        if not self.repair:
            return read_last(self.agent, limit)
        # It may exceed the limit but never falls short: the Runner looks here for its last write.
        return last_messages(self._exclusively(self._repaired), limit, _FORMAT)

    def _add(self, items: list[Any]) -> None:
        self.agent.append(step_name(items, _FORMAT), {KEY: items}, expect=ANY)

    def _pop(self) -> TResponseInputItem | None:
        items, checkpoint = read(self.agent)
        if not items:
            return None
        self._without_folder.append("pop", set={KEY: items[:-1]}, expect=checkpoint)
        popped: TResponseInputItem = items[-1]
        return popped

    def _clear(self) -> None:
        if read_last(self.agent, 1):
            self._without_folder.append("clear", set={KEY: []}, expect=ANY)

    def _repaired(self) -> list[Any]:
        items, checkpoint = read(self.agent)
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
