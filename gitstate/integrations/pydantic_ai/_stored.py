"""One conversation as an agent's checkpoints. See docs/internals/pydantic-ai.md."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord

from gitstate import Agent, Checkpoint, InvalidInputError
from gitstate.integrations._conversations import KEY
from gitstate.integrations.pydantic_ai._codec import (
    Entry,
    Json,
    dump_record,
    load_entries,
    load_record,
)

FRAMEWORK = "pydantic-ai"
MARK = {"gitstate.pydantic-ai": True}
"""In the `meta` of each checkpoint that has this layout."""

_RECORD, _LEFT, _ID, _WAITING = "record", "left", "entry_id", "deferred_tool_requests"
# These change at every save, so they stay out of diffs.
_IN_EXTRA = ("head_id", "revision", "updated_at", "usage")


class MissingEntryError(KeyError):
    """A history needs an entry that this conversation lacks. Its argument is the entry's id."""


@dataclass(frozen=True)
class Stored:
    """A conversation as of one checkpoint. Its messages are read on demand."""

    agent: Agent
    head: Checkpoint | None = None
    fields: Json = field(default_factory=dict)
    """The record as JSON. Empty if there is no such conversation."""
    run_start: int | None = None
    """If the last run is unfinished, the number of messages before it."""

    @classmethod
    def at(cls, agent: Agent, head: Checkpoint | None) -> "Stored":
        if head is None:
            return cls(agent)
        if not _is_ours(head):
            return cls(agent, head)._adopted(head)
        extra = agent.get(("extra",), head)
        fields = agent.get(("memory", _RECORD), head) | extra[_RECORD]
        return cls(agent, head, fields, extra["run_start"])

    def record(self) -> ConversationRecord | None:
        if self.head is None:
            return None
        with self._understanding():
            return load_record(deepcopy(self.fields) | {"conversation_id": self.agent.name})

    def history(self, head_id: str, limit: int | None = None) -> list[ConversationEntry]:
        """The entries up to this one, or the last `limit` of them."""
        if self.head and _is_ours(self.head) and head_id == self.fields["head_id"]:
            last = None if limit is None else limit + 1  # One more gives the first its parent.
            line = _linked(self.agent.get(("memory", KEY), self.head, last=last))
        else:
            line = _line(self._entries(), head_id)
        with self._understanding():
            return load_entries(line if limit is None else line[max(len(line) - limit, 0) :])

    def write(
        self, step: str, fields: Json, new: Sequence[Entry], meta: Json, run_start: int | None
    ) -> "Stored":
        """Saves one checkpoint on top of this one. An entry with a known id replaces that one."""
        lasting, added, replaced = _lasting(fields), {}, Json()
        parents = [*(entry.parent_id for entry in new), fields["head_id"]]
        is_extended = parents == [self.fields.get("head_id"), *(entry.id for entry in new)]
        is_ours = self.head is not None and _is_ours(self.head)
        if is_extended and is_ours:
            added[KEY] = [_with_id(entry) for entry in new]
        else:
            entries = self._entries()
            had_branches = len(entries) > len(_line(entries, self.fields.get("head_id")))
            entries |= {entry.id: entry for entry in new}
            line = _line(entries, fields["head_id"])
            replaced[KEY] = [_with_id(entries.pop(entry.id)) for entry in line]
            if entries or had_branches:
                replaced[_LEFT] = [entry._asdict() for entry in entries.values()]
        if not is_ours or lasting != _lasting(self.fields):
            replaced[_RECORD] = lasting
        extra = {_RECORD: {key: fields[key] for key in _IN_EXTRA}, "run_start": run_start}
        meta = meta | {"framework": FRAMEWORK} | MARK
        head = self.agent.append(
            step, added, set=replaced, meta=meta, extra=extra, expect=self.head or 0
        )
        return Stored(self.agent, head, fields, run_start)

    def _adopted(self, head: Checkpoint) -> "Stored":
        """Reads what something else saved: a repair, an edit or an import."""
        memory = self._memory()
        line = self._live_line(memory)
        earlier = next(filter(_is_ours, self.agent.log(head)), None)
        before = Stored.at(self.agent, earlier)
        with self._understanding():
            load_entries(line)
            fields = {"usage": before.fields.get("usage", {}), **memory.get(_RECORD, {})}
            # A branch that began at a message which is now gone stays in earlier checkpoints.
            entries = _all_entries(memory, line)
            fields["branches"] = [tip for tip in fields.get("branches", []) if tip in entries]
        fields["head_id"] = line[-1].id if line else None
        fields |= {"revision": self._made_up_id("revision"), "updated_at": head.time.isoformat()}
        adopted = replace(self, fields=fields, run_start=before.run_start)
        if fields.get(_WAITING) and (record := adopted.record()):
            fields[_WAITING] = _still_waiting(dump_record(record)[_WAITING], line)
        return adopted

    def _entries(self) -> dict[str, Entry]:
        memory = self._memory()
        return _all_entries(memory, self._live_line(memory))

    def _memory(self) -> Json:
        if self.head is None:
            return {KEY: []}
        memory = self.agent.load(self.head, plain=True).memory
        messages = memory.get(KEY) if isinstance(memory, dict) else None
        if not (isinstance(messages, list) and all(isinstance(m, dict) for m in messages)):
            raise self._not_a_conversation(f"it has no list of messages at memory.{KEY}")
        return dict(memory)

    def _live_line(self, memory: Json) -> list[Entry]:
        """Gives an id to each message that was added or copied by something else."""
        seen = set()
        for index, message in enumerate(memory[KEY]):
            if not isinstance(message.get(_ID), str) or message[_ID] in seen:
                message[_ID] = self._made_up_id(index)
            seen.add(message[_ID])
        return _linked(memory[KEY])

    def _made_up_id(self, purpose: object) -> str:
        """The same for every reader, and after a prune, which may change the commit's id."""
        checkpoint = self.head and (self.head.number, self.head.time.isoformat())
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{checkpoint} {purpose}"))

    @contextmanager
    def _understanding(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise self._not_a_conversation(f"at {where}, {first['msg']}") from error

    def _not_a_conversation(self, reason: str) -> InvalidInputError:
        return InvalidInputError(
            f"The agent {self.agent.name!r} is not a conversation that this version of Pydantic AI "
            f"can read: {reason}. Choose another conversation id or store, or go back to an "
            "earlier checkpoint with `gitstate restore`."
        )


def _is_ours(checkpoint: Checkpoint) -> bool:
    return MARK.items() <= checkpoint.meta.items()


def _lasting(fields: Json) -> Json:
    """The fields that go in the memory, less those that have their default."""
    return {
        key: value
        for key, value in fields.items()
        if key not in (*_IN_EXTRA, "conversation_id")
        and value is not None
        and (value or not key.startswith("branch"))
        and (key, value) != ("format_version", 1)
    }


def _still_waiting(requests: Json, line: list[Entry]) -> Json | None:
    """The deferred calls as the messages now have them, so that what is approved is what runs."""
    unanswered: dict[str, Json] = {}
    for message in (entry.message for entry in line):
        parts = {part.get("tool_call_id"): part for part in message["parts"]}
        is_response = message["kind"] == "response"
        unanswered = (
            parts if is_response else {k: v for k, v in unanswered.items() if k not in parts}
        )
    waiting = {
        kind: [
            unanswered[id] for call in requests[kind] if (id := call["tool_call_id"]) in unanswered
        ]
        for kind in ("calls", "approvals")
    }
    unchanged = {
        call["tool_call_id"]
        for call in (*requests["calls"], *requests["approvals"])
        if unanswered.get(call["tool_call_id"], {}).get("args") == call["args"]
    }
    validated = {id: a for id, a in requests["validated_args"].items() if id in unchanged}
    return requests | waiting | {"validated_args": validated} if any(waiting.values()) else None


def _with_id(entry: Entry) -> Json:
    return entry.message | {_ID: entry.id}


def _linked(messages: list[Any]) -> list[Entry]:
    ids = [message.pop(_ID) for message in messages]
    return list(map(Entry, ids, [None, *ids], messages))


def _all_entries(memory: Json, line: list[Entry]) -> dict[str, Entry]:
    """The live ones, and those of the branches that lead back to the start."""
    entries = {entry.id: entry for entry in line}
    for left in memory.get(_LEFT, []):
        if left["parent_id"] is None or left["parent_id"] in entries:
            entries.setdefault(left["id"], Entry(**left))
    return entries


def _line(entries: dict[str, Entry], entry_id: str | None) -> list[Entry]:
    line, unused = [], dict(entries)  # Each is taken once, so that a circle of parents ends.
    while entry_id is not None:
        if entry_id not in unused:
            raise MissingEntryError(entry_id)
        line.append(unused.pop(entry_id))
        entry_id = line[-1].parent_id
    return line[::-1]
