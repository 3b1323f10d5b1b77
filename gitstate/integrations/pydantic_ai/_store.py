"""Pydantic AI's storage interface: revisions, conflicts, forks and listing."""

import logging
from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult, Conversation, UserContent
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from gitstate import AgentNotFoundError, ConflictError, InvalidInputError, NotFoundError, in_thread
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations.pydantic_ai import _describing, _steps
from gitstate.integrations.pydantic_ai._codec import Entry, dump_entries, dump_messages, dump_record
from gitstate.integrations.pydantic_ai._stored import MARK, MissingEntryError, Stored

T = TypeVar("T")

# By how much a record's `updated_at` may be later than the store's time for its write.
_CLOCK_SKEW = timedelta(seconds=5)

# An entry is asked for without its conversation, nearly always just after that one's record.
_last_seen: ContextVar[Stored | None] = ContextVar("last_seen", default=None)
_being_saved: ContextVar[Conversation | AgentRunResult[Any] | None] = ContextVar(
    "being_saved", default=None
)


class GitConversationStore(ConversationStore):
    """Keeps each conversation as the store's agent named by its `conversation_id`.

    A fork has its own copy of the entries that it shares, so `delete` erases a conversation with
    all its checkpoints and leaves its forks whole.
    """

    def __init__(self, store: StoreOrPath = None) -> None:
        self.store = as_store(store)

    def __repr__(self) -> str:
        return f"GitConversationStore({self.store!r})"

    async def run(
        self,
        agent: AbstractAgent[Any, T],
        user_prompt: str | Sequence[UserContent] | None = None,
        *,
        conversation_id: str,
        scope: str | None = None,
        **options: Any,
    ) -> AgentRunResult[T]:
        """Loads the conversation, calls `agent.run` with the options, and saves after each step.

        If the last run was killed or failed, the same prompt, or none, goes on from its last step.
        Another prompt starts a new turn, and the model is told which calls were interrupted.
        """
        stored = await self._noting(lambda: self._current(conversation_id))
        record = stored.record()
        if record and scope not in (None, record.scope):
            raise ConversationConflict(conversation_id)
        history = await self.read_history(record.head_id) if record else []

        async def write(
            record: ConversationRecord,
            new: list[Entry],
            run_start: int | None,
            error: BaseException | None,
        ) -> None:
            nonlocal stored
            _last_seen.set(stored)  # Each step runs in a task of its own.
            stored = await self._write(record, new, stored.fields.get("revision"), run_start, error)

        run = _steps.Run(write, conversation_id, record, history, scope)
        return await run.drive(agent, user_prompt, stored.run_start, options)

    async def save(
        self, conversation: Conversation | AgentRunResult[Any], *, scope: str | None = None
    ) -> list[ConversationEntry]:
        token = _being_saved.set(conversation)
        try:
            return await super().save(conversation, scope=scope)
        finally:
            _being_saved.reset(token)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return (await self._noting(lambda: self._current(conversation_id))).record()

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> list[ConversationRecord]:
        def read() -> list[ConversationRecord]:
            newest: list[ConversationRecord] = []
            for written, stored in self._conversations(scope):
                is_full = limit is not None and len(newest) >= limit
                if is_full and all(written + _CLOCK_SKEW < r.updated_at for r in newest[:limit]):
                    break
                record = stored.record()
                if record and scope in (None, record.scope):
                    insort(newest, record, key=lambda each: -each.updated_at.timestamp())
            return newest[:limit]

        return await in_thread(read)()

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        if head_id is None:
            return []
        history = await in_thread(self._history)(head_id, limit)
        saving = _being_saved.get()
        if saving is None:
            return history
        # `save` takes an unequal message for a rewrite, and JSON makes a tuple or a model unequal.
        given = (saving if isinstance(saving, Conversation) else saving.conversation).messages
        same = dict(zip(map(repr, dump_messages(given)), given, strict=True))
        return [
            replace(entry, message=same.get(repr(dumped.message), entry.message))
            for entry, dumped in zip(history, dump_entries(history), strict=True)
        ]

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        if seen := self._seen():  # It may have been edited since.
            await self._noting(lambda: self._current(seen.agent.name))
        return (await self.read_history(entry_id, limit=1))[0]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        await self._write(record, dump_entries(new_entries), expected_revision)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def as_json(details: ConversationDetails) -> dict[str, Any]:
            fields = dump_record(ConversationRecord(conversation_id="", head_id=None, **details))
            return {key: fields[key] for key in details}

        def update(stored: Stored) -> Stored:
            if any(stored.fields.get(k) != value for k, value in as_json(expected or {}).items()):
                raise ConversationConflict(conversation_id)
            fields = stored.fields | as_json(details)
            meta = stored.head.meta if stored.head else {}
            kept = {key: meta[key] for key in _describing.STATUSES if key in meta}
            # A label lasts until it gets another value.
            labels = dict.fromkeys(_describing.labels_of(stored.fields), "")
            labels |= _describing.labels_of(fields)
            return stored.write("update", fields, [], labels | kept, stored.run_start)

        record = (await self._change(conversation_id, expected_revision, update)).record()
        assert record is not None
        return record

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        def delete(stored: Stored) -> Stored:
            try:
                self.store.delete(conversation_id, expect=stored.head or 0)
            except AgentNotFoundError:
                raise ConversationConflict(conversation_id) from None
            return Stored(stored.agent)

        await self._change(conversation_id, expected_revision, delete)

    async def _write(
        self,
        record: ConversationRecord,
        new: Sequence[Entry],
        revision: str | None,
        run_start: int | None = None,
        error: BaseException | None = None,
    ) -> Stored:
        given = dump_record(record)

        def write(stored: Stored) -> Stored:
            before = stored.fields
            kept = {key: before.get(key) for key in ("title", "metadata")} if before else {}
            after = given | kept
            step = "error" if error else _describing.step_of(before, after, new)
            meta = _describing.meta_of(before, after, new, error)
            meta = meta if before else _describing.labels_of(after) | meta
            try:
                return stored.write(step, after, new, meta, run_start)
            except MissingEntryError as missing:  # It forks another conversation.
                try:
                    shared = dump_entries(self._history(missing.args[0], None))
                except KeyError:
                    raise ConversationConflict(record.conversation_id) from None
                return stored.write(step, after, [*shared, *new], meta, run_start)

        return await self._change(record.conversation_id, revision, write)

    async def _change(
        self, name: str, revision: str | None, change: Callable[[Stored], Stored]
    ) -> Stored:
        """Makes the change if the conversation has that revision, which a new title keeps."""

        def checked(stored: Stored) -> Stored:
            if stored.fields.get("revision") != revision:
                raise ConversationConflict(name)
            return change(stored)

        def attempt() -> Stored:
            if (seen := self._seen()) and seen.agent.name == name:
                with suppress(ConflictError, ConversationConflict, NotFoundError):
                    return checked(seen)  # It is nearly always current, and the write checks that.
            stored: Stored = self.store.agent(name).retry(lambda: checked(self._current(name)))
            return stored

        return await self._noting(attempt)

    async def _noting(self, call: Callable[[], Stored]) -> Stored:
        stored = await in_thread(call)()
        _last_seen.set(stored)
        return stored

    def _seen(self) -> Stored | None:
        seen = _last_seen.get()
        return seen if seen and seen.agent.store is self.store else None

    def _current(self, name: str) -> Stored:
        agent, seen = self.store.agent(name), self._seen()
        while True:
            head = agent.head
            if seen and (seen.agent.name, seen.head) == (name, head):
                return seen
            try:
                return Stored.at(agent, head)
            except NotFoundError:
                if agent.head == head:  # Otherwise it was deleted or pruned under this read.
                    raise

    def _conversations(self, scope: str | None = None) -> Iterator[tuple[datetime, Stored]]:
        """Each with the time of its last write, newest first."""
        for info in self.store.find(where=MARK | ({"scope": scope} if scope else {})):
            try:
                yield info.written, self._current(info.name)
            except InvalidInputError as error:  # One bad edit must not hide all the others.
                logging.getLogger("gitstate").warning("%s", error)

    def _history(self, head_id: str, limit: int | None) -> list[ConversationEntry]:
        def likeliest_first() -> Iterator[Stored]:
            if seen := self._seen():
                yield seen
            yield from (stored for _, stored in self._conversations())

        for stored in likeliest_first():
            with suppress(MissingEntryError, NotFoundError):
                return stored.history(head_id, limit)
        raise KeyError(f"No conversation in the store has the entry {head_id!r}.")
