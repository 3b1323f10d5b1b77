"""LangChain messages: objects, their three dict forms, and the shorthands that mix with them."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

from gitstate.transcripts.formats.anthropic import read_attachment
from gitstate.transcripts.formats.base import (
    OUTCOME_UNKNOWN,
    attached,
    call_flaw,
    tool_part,
    unread,
)
from gitstate.transcripts.formats.notes import calls_among_words
from gitstate.transcripts.formats.openai_chat import OpenAIChat
from gitstate.transcripts.formats.vocabulary import Vocabulary
from gitstate.transcripts.model import Attachment, Entry, Fault, Kind, Message, Part, Replay, Role
from gitstate.transcripts.providers import is_a
from gitstate.transcripts.values import Fields, edited, fields, items, replaced, text, value_at

_ROLES = {
    "human": Role.USER,
    "ai": Role.ASSISTANT,
    "tool": Role.TOOL,
    "system": Role.SYSTEM,
    "chat": Role.USER,
    "function": Role.USER,
    "remove": "",
}
MIRRORED_CALLS = ("tool_use", "tool_call", "function_call")  # copies among a reply's content
PROVIDER_FIELDS = "additional_kwargs"
_CALL_BLOCKS = (*MIRRORED_CALLS, "invalid_tool_call")


def is_shorthand(value: Any) -> bool:
    """Whether it is a pair like ("user", "Hello")."""
    pair = items(value)
    return len(pair) == 2 and pair[0] in (Role.USER, Role.ASSISTANT, Role.SYSTEM, "human", "ai")


def _wrapper(record: Fields) -> str:
    if "lc" in record and "kwargs" in record:
        return "kwargs"
    return "data" if "data" in record and "content" not in record else ""


def _body(record: Fields) -> Fields:
    wrapper = _wrapper(record)
    return fields(record[wrapper]) if wrapper else record


def _kind(record: Fields) -> str:
    path = items(record.get("id")) if "lc" in record else ()
    name = text(path[-1] if path else record.get("type"))
    return name.removesuffix("Chunk").removesuffix("Message").lower()


def _with(value: Any, **changes: Any) -> Any:
    found = fields(value)
    if wrapper := _wrapper(found):
        return edited(value, **{wrapper: edited(found[wrapper], **changes)})
    return edited(value, **changes)


def _id_key(call: Fields) -> str:
    return "call_id" if "call_id" in call else "id"


def _call_id(call: Any) -> str:
    found = fields(call)
    return text(found.get(_id_key(found)))


def _is_call(block: Any) -> bool:
    return fields(block).get("type") in _CALL_BLOCKS


class _ProviderWords:
    """A reply's content may hold any provider's own blocks, which LangChain passes through."""

    def __contains__(self, word: object) -> bool:
        return word not in ("tool_calls", "tool_call_id", "tool", "tool_result")


class LangChain(OpenAIChat):
    name = "langchain"
    vocabulary = Vocabulary(
        envelopes=("data", "kwargs"),
        roles=(("human", Role.USER), ("ai", Role.ASSISTANT)),
        role_types=("human", "ai"),
        call_lists=("tool_calls",),
        call_details=("function",),
        usage=("usage_metadata",),
    )
    unpaired_words = _ProviderWords()
    nesting = ("data", "kwargs", "content")

    def fits(self, record: Fields) -> bool:
        return self.claims(record) or super().fits(record)

    def claims(self, record: Fields) -> bool:
        kind, body = _kind(record), _body(record)
        is_bare_word = kind in ("system", "tool", "function") and "uuid" in record
        return kind in _ROLES and "content" in body and not is_bare_word

    def body(self, value: Any) -> Fields:
        return _body(fields(value))

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = super().replay(entries, file_name)
        last = next((m.value for m in reversed(replay.messages) if m.role == Role.ASSISTANT), None)
        metadata = fields(self.body(last).get("response_metadata"))
        # The other models' integrations adapt a history as they send it.
        if is_a(model := text(metadata.get("model_name") or metadata.get("model")), "claude"):
            replay.model = model
        return replay

    def attachment(self, block: Fields) -> Attachment | None:
        kind = block.get("type")
        if "mime_type" in block and (kind == "image" or block["mime_type"] == "application/pdf"):
            data = block.get("base64", block.get("data"))
            return attached(block, data, ("mime_type",), kind == "image")
        return read_attachment(block) or super().attachment(block)

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        """Not those of Chat: each integration decides which reasoning and signatures it sends."""
        return calls_among_words(self, replay, MIRRORED_CALLS)

    def can_read(self, value: Any) -> bool:
        return isinstance(value, str) or is_shorthand(value) or super().can_read(value)

    def read(self, value: Any) -> Message:
        if isinstance(value, str) or is_shorthand(value):
            role = (
                Role.ASSISTANT if items(value) and value[0] in ("ai", Role.ASSISTANT) else Role.USER
            )
            return Message(role, value, [Part(Kind.CONTENT, value)])
        found = fields(value)
        if not self.claims(found):
            return super().read(value)
        role, body = _ROLES[_kind(found)], _body(found)
        if role == Role.TOOL:
            parts = [tool_part(Kind.RESULT, value, body.get("tool_call_id"))]
        elif role == Role.ASSISTANT:
            parts = self._read_reply(body)
        else:
            parts = [Part(Kind.CONTENT if role else Kind.ASIDE, value)]
        message = Message(role, value, parts)
        message.id = text(body.get("id")) if role else ""
        return message

    def _read_reply(self, body: Fields) -> list[Part]:
        parts = [Part(Kind.CONTENT, None)]
        for block in items(body["content"]):
            found = fields(block)
            kind = found.get("type")
            if kind == "redacted_thinking" or (kind == "thinking" and found.get("signature")):
                parts.append(Part(Kind.SIGNED, block))
        calls = [Part(Kind.CALL, call, _call_id(call)) for call in items(body.get("tool_calls"))]
        for call in calls:
            if not fields(call.block) or not isinstance(fields(call.block).get("id"), str | None):
                call.flaw = unread("a call")
            elif "function" not in fields(call.block):
                call.flaw = call_flaw(call.block, call.id, "args")
        calls += [Part(Kind.CALL, c, _call_id(c)) for c in items(body.get("invalid_tool_calls"))]
        # The loader falls back on the provider's own copy only where it has no other.
        raw = () if calls else items(fields(body.get(PROVIDER_FIELDS)).get("tool_calls"))
        known = {call.id for call in calls}
        for call in (*raw, *filter(_is_call, items(body["content"]))):
            if _call_id(call) not in known:
                known.add(_call_id(call))
                calls.append(Part(Kind.CALL, call, _call_id(call)))
        return parts + calls

    def write(self, message: Message) -> Any:
        found = fields(message.value)
        if not self.claims(found):
            return super().write(message)
        if message.role == Role.TOOL:
            return next(iter(message.blocks()), None)
        body = _body(found)
        changes: Fields = {}
        queues = self._calls_by_id(message)
        for key in ("tool_calls", "invalid_tool_calls"):
            if body.get(key):
                parts = [queues[_call_id(call)].popleft() for call in body[key]]
                changes[key] = [part.block for part in parts if not part.dropped]
        if items(body["content"]):
            gone = {id(p.block) for p in message.parts if p.kind is Kind.SIGNED and p.dropped}
            blocks = [block for block in body["content"] if id(block) not in gone]
            changes["content"] = self._mirror(message, blocks, all_are_calls=False)
        extra = fields(body.get(PROVIDER_FIELDS))
        if items(extra.get("tool_calls")):
            calls = self._mirror(message, extra["tool_calls"], all_are_calls=True)
            changes[PROVIDER_FIELDS] = edited(extra, tool_calls=calls)
        return _with(message.value, **changes)

    def _calls_by_id(self, message: Message) -> defaultdict[str, deque[Part]]:
        queues: defaultdict[str, deque[Part]] = defaultdict(deque)
        for part in message.parts:
            if part.kind is Kind.CALL:
                queues[part.id].append(part)
        return queues

    def _mirror(self, message: Message, blocks: list[Any], all_are_calls: bool) -> list[Any]:
        """Makes the other copies of the calls agree with the edits."""
        queues = self._calls_by_id(message)
        kept = []
        for block in blocks:
            queue = queues[_call_id(block)] if all_are_calls or _is_call(block) else None
            part = queue.popleft() if queue else None
            if part and part.dropped:
                continue
            if part and _call_id(part.block) != part.id:
                block = edited(block, **{_id_key(fields(block)): _call_id(part.block)})
            name = part and value_at(part.block, self.name_path(part.block))
            if name and value_at(block, path := self.name_path(block)) not in (name, None):
                block = replaced(block, path, name)
            kept.append(block)
        return kept

    def lost_result(self, call: Part, message: Message) -> Any:
        found = fields(message.value)
        if not self.claims(found):
            return super().lost_result(call, message)
        body = {"content": OUTCOME_UNKNOWN, "tool_call_id": call.id, "status": "error"}
        if name := text(fields(call.block).get("name")):
            body["name"] = name
        # Whoever holds LangChain objects has imported this already.
        module = sys.modules.get("langchain_core.messages.tool")
        if module and not isinstance(message.value, Mapping):
            return module.ToolMessage(**body)
        body["type"] = Role.TOOL
        match _wrapper(found):
            case "kwargs":
                path = ["langchain", "schema", "messages", "ToolMessage"]
                return {"lc": 1, "type": "constructor", "id": path, "kwargs": body}
            case "data":
                return {"type": Role.TOOL, "data": body}
        return body

    def with_call_id(self, part: Part, id: str) -> Any:
        if part.kind is Kind.CALL:
            return edited(part.block, **{_id_key(fields(part.block)): id})
        return _with(part.block, tool_call_id=id)
