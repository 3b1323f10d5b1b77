"""OpenAI Chat Completions. Its rules are the most lenient, so plain text is checked by them."""

import json
from collections.abc import Container, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import orjson

from gitstate.transcripts.formats import gemini
from gitstate.transcripts.formats.base import (
    OUTCOME_UNKNOWN,
    Format,
    attached_url,
    foreign_call,
    nameless,
    tool_part,
    unread,
    unread_field,
    within,
)
from gitstate.transcripts.formats.vocabulary import Vocabulary
from gitstate.transcripts.model import (
    Attachment,
    Fault,
    Flaw,
    Kind,
    Message,
    Part,
    Replay,
    Role,
    Stage,
)
from gitstate.transcripts.providers import is_a
from gitstate.transcripts.values import (
    REMOVED,
    Fields,
    edited,
    fields,
    items,
    quoted,
    replaced,
    text,
    value_at,
)

ROLES = (Role.USER, Role.ASSISTANT, Role.TOOL, Role.SYSTEM, "developer", "function")
_OTHER_CONTENT = ("function_call", "refusal", "audio")
_SIGNATURE_HOLDERS = ("extra_content", "provider_specific_fields", "reasoning_details")


def function_flaw(function: Any, id: str) -> Flaw | None:
    """The fault of a call that needs a name, and its arguments as a string of JSON."""
    found = fields(function)
    arguments = found.get("arguments")
    if function and not found:
        return unread("a call")
    if not (found.get("name") and arguments) and (foreign := foreign_call(found, "arguments")):
        return foreign
    if not found.get("name"):
        return nameless(function if found else {}, id)
    if not isinstance(arguments, str):
        problem = f"the arguments of call {quoted(id)} are not a string"
        try:
            written = json.dumps({} if arguments is None else arguments, default=str)
        except (TypeError, ValueError, RecursionError):
            return Flaw("malformed-call", f"{problem}, and can't be written as JSON")
        repaired = edited(function, arguments=written)
        return Flaw("malformed-call", problem, "wrote them as a string of JSON", repaired)
    try:
        orjson.loads(arguments or "{}")
    except orjson.JSONDecodeError:
        return Flaw("malformed-call", f"the arguments of call {quoted(id)} are not valid JSON")
    if len(id) > 64:
        return Flaw("invalid-call-id", f"call id {quoted(id)} is too long for some endpoints")
    return None


def chat_content(body: Fields) -> list[Any]:
    """A message's reasoning and text, as blocks."""
    thinking = body.get("reasoning_content")
    content = body.get("content") or body.get("refusal")
    blocks = list(content) if isinstance(content, list | tuple) else [content]
    return [{"type": "thinking", "thinking": thinking}, *blocks] if thinking else blocks


def _echoes_reasoning(replay: Replay) -> bool:
    """Whether the request goes to DeepSeek or Kimi, in thinking mode."""
    if not is_a(replay.model, "echoes-reasoning"):
        return False
    if mode := value_at(replay.request, ("thinking", "type")):
        return bool(mode != "disabled")
    has_thought = any(fields(m.value).get("reasoning_content") for m in replay.messages)
    return has_thought or is_a(replay.model, "always-thinks")


def _replies_of_tool_turns(replay: Replay) -> Iterator[Message]:
    for _, turn in groupby(replay.messages, lambda message: message.role == Role.USER):
        replies = [message for message in turn if message.role == Role.ASSISTANT]
        if any(part.kind is Kind.CALL for reply in replies for part in reply.parts):
            yield from replies


class OpenAIChat(Format):
    name = "openai-chat"
    vocabulary = Vocabulary(
        roles=(("function", Role.TOOL),),
        call_lists=("tool_calls",),
        call_details=("function", "custom"),
        call_ids=("tool_call_ids", "tool_call_id"),
        refusals=("refusal",),
        input_tokens=("prompt_tokens",),
        gross_input_tokens=("prompt_tokens",),
        output_tokens=("completion_tokens",),
    )
    unpaired_words: Container[str] = ("function_call",)
    bare_results = True
    sent_to_any_model = True

    def fits(self, record: Fields) -> bool:
        role = record.get("role")
        if role == Role.ASSISTANT and "content" not in record:
            has_substance = any(key in record for key in ("tool_calls", *_OTHER_CONTENT))
            return has_substance or not unread_field(record)
        return role in ROLES and "content" in record

    def claims(self, record: Fields) -> bool:
        return record.get("role") == Role.TOOL or ("role" in record and "tool_calls" in record)

    def may_end_on(self, empty_reply: Message) -> bool:
        # In plain text this may be Anthropic's, where it is allowed.
        return bool(fields(empty_reply.value).get("content") == [])

    def read(self, value: Any) -> Message:
        found = fields(value)
        role, content = text(found.get("role")), found.get("content")
        if role == Role.TOOL:
            ids = items(found.get("tool_call_ids")) or [found.get("tool_call_id")]
            return Message(role, value, [Part(Kind.RESULT, value, text(id)) for id in ids])
        if role not in ROLES:
            return Message(role, value, [Part(Kind.ASIDE, value)])
        has_content = content not in (None, []) or any(map(found.get, _OTHER_CONTENT))
        has_content = has_content or role == "function"  # whose result may be null
        message = Message(role, value, [Part(Kind.CONTENT, content)] if has_content else [])
        calls = found.get("tool_calls") if role == Role.ASSISTANT else None
        for call in items(calls):
            body = fields(call)
            part = tool_part(Kind.CALL, call, body.get("id"))
            # Frameworks store calls flat, and nest them when they send.
            is_flat = "function" not in body and body.get("name")
            if body.get("type", "function") == "function" and not is_flat and not part.flaw:
                flaw = function_flaw(body.get("function"), part.id)
                if "function" not in body:
                    flaw = foreign_call(body, "function") or flaw
                part.flaw = within(flaw, call if body else {"type": "function"}, "function")
            message.parts.append(part)
        if calls == [] and has_content:
            problem, repaired = "tool_calls is an empty list", edited(value, tool_calls=REMOVED)
            message.flaw = Flaw("malformed-call", problem, "removed the empty key", repaired)
        return message

    def attachment(self, block: Fields) -> Attachment | None:
        if block.get("type") == "image_url":
            is_flat = isinstance(block.get("image_url"), str)
            return attached_url(block, ("image_url",) if is_flat else ("image_url", "url"), True)
        return attached_url(block, ("file", "file_data"), False) if "file" in block else None

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        for message, call in gemini.first_calls(replay):
            # Gateways carry the signature in fields of their own, or in the id.
            keys = {*fields(call.block), *fields(message.value)}
            if keys.isdisjoint(_SIGNATURE_HOLDERS) and "__thought__" not in call.id:
                path = ("extra_content", "google", "thought_signature")
                signed = replaced(call.block, path, gemini.SKIP_SIGNATURE)
                yield gemini.unsigned_call(message, call, signed)
        for message in _replies_of_tool_turns(replay) if _echoes_reasoning(replay) else ():
            found = fields(message.value)
            if not isinstance(found.get("reasoning_content"), str):
                stored = text(found.get("reasoning"))
                problem = (
                    "a reply in a turn with calls lacks the reasoning_content that this model needs"
                )
                remedy = "added its stored reasoning" if stored else "added an empty one"
                fix = partial(message.set, ("reasoning_content",), stored)
                yield Fault(
                    "missing-reasoning", message.index, problem, remedy, Stage.PROVIDER, fix
                )

    def content_outside_parts(self, message: Message, body: Fields) -> list[Any] | None:
        return chat_content(body)

    def write(self, message: Message) -> Any:
        kept = [part for part in message.parts if not part.dropped]
        if not kept:
            return None
        if message.role != Role.TOOL:
            calls = [part.block for part in kept if part.kind is Kind.CALL]
            return edited(message.value, tool_calls=calls or REMOVED)
        if len(message.parts) == 1:
            return kept[0].block
        ids = [fields(part.block).get("tool_call_id", part.id) for part in kept]
        return edited(message.value, tool_call_ids=ids)

    def lost_result(self, call: Part, message: Message) -> Any:
        return {"role": Role.TOOL, "tool_call_id": call.id, "content": OUTCOME_UNKNOWN}

    def with_call_id(self, part: Part, id: str) -> Any:
        if part.kind is Kind.CALL:
            return edited(part.block, id=id)
        listed = {"tool_call_ids": [id]} if "tool_call_ids" in fields(part.block) else {}
        return edited(part.block, tool_call_id=id, **listed)
