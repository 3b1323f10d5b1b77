"""Saves a run after each step, and picks up one that did not finish."""

import asyncio
import operator
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_ai import (
    AgentRunResult,
    CallToolsNode,
    Conversation,
    ModelRequest,
    ModelResponse,
    RunContext,
    ToolReturnPart,
    UserPromptPart,
    capture_run_conversation,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
    InMemoryConversationStore,
)
from pydantic_ai.messages import ModelMessage, repair_messages
from pydantic_ai.models import ModelRequestContext

from gitstate.integrations.pydantic_ai._codec import Entry, dump_entries, dump_messages

T = TypeVar("T")


Write = Callable[
    [ConversationRecord, list[Entry], int | None, BaseException | None], Awaitable[None]
]
"""Takes the record, the new entries, where the run began if it is unfinished, and its error."""


class Run(InMemoryConversationStore):
    """One run, as a store that always seems to hold the conversation as the run found it.

    Pydantic AI's `save` then says what the run has added so far, whatever a capability did to the
    history, and only what differs from the last step is written.
    """

    def __init__(
        self,
        write: Write,
        conversation_id: str,
        record: ConversationRecord | None,
        history: list[ConversationEntry],
        scope: str | None,
    ) -> None:
        super().__init__()
        self._write, self._id, self._scope = write, conversation_id, scope
        self._found, self._history = record, history
        self._saved: list[Entry] = []
        self._saved_messages: list[ModelMessage] = []
        self._start: int | None = len(history)
        """The number of messages before this run, until it has finished."""
        self._error: BaseException | None = None
        self._has_started_a_tool = False

    async def drive(
        self,
        agent: AbstractAgent[Any, T],
        prompt: Any,
        unfinished_from: int | None,
        options: dict[str, Any],
    ) -> AgentRunResult[T]:
        conversation = await self.load(self._id) or Conversation(conversation_id=self._id)
        if unfinished_from is not None:
            messages, results = conversation.messages, options.get("deferred_tool_results")
            if _repeats(messages[unfinished_from:], prompt, results):
                self._start, prompt, results = unfinished_from, None, None
                options["deferred_tool_results"] = None
            was_cut = any(message.state == "interrupted" for message in messages[-1:])
            if not results and (prompt is not None or was_cut):
                messages += _results_for_open_calls(messages)

        async def save_so_far() -> None:
            if so_far := captured.conversation:
                await self.save(so_far, scope=self._scope)

        async def save_approval() -> None:
            async with first_tool:
                if not self._has_started_a_tool:
                    self._has_started_a_tool = True
                    await save_so_far()

        first_tool, saving = asyncio.Lock(), _EachStep(save_so_far, save_approval)
        options["capabilities"] = [*(options.get("capabilities") or ()), saving]
        with capture_run_conversation() as captured:
            try:
                result = await agent.run(prompt, conversation=conversation, **options)
            except BaseException as error:
                self._error = error
                with suppress(ConversationConflict):  # The run's own error says more.
                    await save_so_far()
                raise
        self._start = None
        await self.save(result, scope=self._scope)
        return result

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return self._found

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        ids = [None, *(entry.id for entry in self._history)]
        end = ids.index(head_id)
        return self._history[0 if limit is None else max(end - limit, 0) : end]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        messages = [entry.message for entry in new_entries]
        is_empty = self._start == len(self._history) and not any(m.parts for m in messages)
        if is_empty:
            if not self._has_started_a_tool:
                return  # A run that is refused leaves the calls that wait as they were.
            record.deferred_tool_requests = None
        is_last = self._error is not None or self._start is None
        # Only the last save looks for changes made in place, so that a step costs what it adds.
        is_same = [] if is_last else list(map(operator.is_, messages, self._saved_messages))
        same = [*is_same, False].index(False)
        entries, new = self._saved[:same], []
        for index, entry in enumerate(dump_entries(new_entries[same:]), same):
            known = self._saved[index] if index < len(self._saved) else None
            parent_id = entries[-1].id if entries else entry.parent_id
            # Each save makes up new ids, and a message keeps its first.
            entries.append(Entry((known or entry).id, parent_id, entry.message))
            if entries[-1] != known:
                new.append(entries[-1])
        if entries:
            record.head_id = entries[-1].id
        if new or is_last or is_empty:
            await self._write(record, new, self._start, self._error)
        self._saved, self._saved_messages = entries, messages


@dataclass
class _EachStep(AbstractCapability[Any]):
    """Saves before each thing that takes time: a request to the model, or its tool calls."""

    save: Callable[[], Awaitable[None]]
    save_approval: Callable[[], Awaitable[None]]

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self.save()
        return request_context

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode) and node.model_response.tool_calls:
            await self.save()
        return node

    async def before_tool_execute(self, ctx: RunContext[Any], *, args: Any, **_: Any) -> Any:
        if ctx.tool_call_approved:  # Only now is it sure that the run is not refused.
            await self.save_approval()
        return args


def _repeats(unfinished: list[ModelMessage], prompt: Any, results: Any) -> bool:
    """Whether these messages already hold the prompt and the deferred results, if there are any."""
    parts = [p for m in dump_messages(unfinished) if m["kind"] == "request" for p in m["parts"]]
    if results and not {*results.approvals, *results.calls} <= {
        p.get("tool_call_id") for p in parts
    }:
        return False
    if prompt is None:
        return True
    content = dump_messages([ModelRequest([UserPromptPart(prompt)])])[0]["parts"][0]["content"]
    return any(p["part_kind"] == "user-prompt" and p["content"] == content for p in parts)


def _results_for_open_calls(messages: list[ModelMessage]) -> list[ModelMessage]:
    """A request with the results that Pydantic AI makes up for calls that will never run."""
    last = max((i for i, m in enumerate(messages) if isinstance(m, ModelResponse)), default=0)
    given = [part for message in messages[last:] for part in message.parts]
    repaired = [part for message in repair_messages(messages[last:]) for part in message.parts]
    made_up = [p for p in repaired if isinstance(p, ToolReturnPart) and p not in given]
    return [ModelRequest(made_up)] if made_up else []
