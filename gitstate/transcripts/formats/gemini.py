"""Gemini `contents`, with keys in either spelling."""

import base64
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from gitstate.transcripts.formats.base import (
    OUTCOME_UNKNOWN,
    Format,
    attached,
    call_flaw,
    unread,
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
from gitstate.transcripts.values import Fields, edited, fields, items, quoted, text

SKIP_SIGNATURE = "skip_thought_signature_validator"
_RESPONSE_OF = {"functionCall": "functionResponse", "function_call": "function_response"}
_KINDS = dict.fromkeys(_RESPONSE_OF, Kind.CALL) | dict.fromkeys(_RESPONSE_OF.values(), Kind.RESULT)
_ROLES = {
    "": Role.USER,
    Role.USER: Role.USER,
    "function": Role.USER,
    "tool": Role.USER,
    "model": Role.ASSISTANT,
}


def _tool_key(block: Fields) -> str:
    return next((key for key in _KINDS if block.get(key) is not None), "")


def first_calls(replay: Replay) -> Iterator[tuple[Message, Part]]:
    """The calls that Gemini 3 wants signed: the first of each step in the current turn."""
    first = None
    for message in reversed(replay.messages if is_a(replay.model, "gemini-3") else []):
        if message.role == Role.ASSISTANT:
            first = next(((message, p) for p in message.parts if p.kind is Kind.CALL), first)
            continue
        if first:
            yield first
        first, kinds = None, {part.kind for part in message.parts}
        if message.role == Role.USER and Kind.RESULT not in kinds:
            return


def unsigned_call(message: Message, call: Part, signed: Any) -> Fault:
    label = call.id or call.name
    problem = f"call {quoted(label)} opens a step without the thought signature that Gemini 3 needs"
    remedy, fix = f"set it to {SKIP_SIGNATURE!r}", partial(message.replace, call, signed)
    return Fault("unsigned-call", message.index, problem, remedy, Stage.PROVIDER, fix, (label,))


class Gemini(Format):
    name = "gemini"
    vocabulary = Vocabulary(
        roles=(("model", Role.ASSISTANT),),
        content=("parts",),
        call_keys=tuple(_RESPONSE_OF),
        result_keys=tuple(_RESPONSE_OF.values()),
        hosted_call_keys=("executableCode", "executable_code"),
        hosted_result_keys=("codeExecutionResult", "code_execution_result"),
        media=("inlineData", "inline_data"),
        usage=("usage_metadata", "usageMetadata"),
        input_tokens=("promptTokenCount",),
        output_tokens=("candidatesTokenCount",),
    )
    content_key = "parts"
    nesting = ("parts",)
    unpaired_words = ("toolCall", "toolResponse", "tool_call", "tool_response")  # the server's
    results_first = False
    groups_results = True
    answers_at_once = True
    merges_turns = True
    pairs_by_name = True
    calls_follow_user = True

    def fits(self, record: Fields) -> bool:
        role = text(record.get("role"))
        if role:
            return role in _ROLES and ("parts" in record or record.keys() == {"role"})
        blocks = [fields(block) for block in items(record.get("parts"))]
        if any("type" in block for block in blocks):
            return False
        return any("text" in block or _tool_key(block) for block in blocks)

    def claims(self, record: Fields) -> bool:
        return "parts" in record and self.fits(record)

    def can_read(self, value: Any) -> bool:
        return isinstance(value, str) or super().can_read(value)

    def read(self, value: Any) -> Message:
        if isinstance(value, str):  # The SDK makes a user turn of it.
            return Message(Role.USER, value, [Part(Kind.CONTENT, value)])
        found = fields(value)
        role, blocks = _ROLES.get(text(found.get("role"))), found.get("parts")
        is_other_form = blocks is None and found.keys() - {"role", "parts"}
        if role is None or not self.can_read(value) or is_other_form:
            return Message("", value, [Part(Kind.ASIDE, value)])
        blocks = items(blocks) or ([blocks] if blocks else [])
        message = Message(role, value, [self._read_block(block) for block in blocks])
        if len(blocks) > 1 and {part.kind for part in message.parts} >= {Kind.RESULT, Kind.CONTENT}:
            problem = "the turn holds other parts beside its responses, which some models refuse"
            message.flaw = Flaw("misplaced-result", problem)
        if not text(found.get("role")) and any(p.kind is Kind.CALL for p in message.parts):
            message.flaw = unread("the role of a turn with a call")
        return message

    def _read_block(self, block: Any) -> Part:
        found = fields(block)
        key = _tool_key(found)
        if not key:
            has_data = any(item is not None for name, item in found.items() if name != "thought")
            return Part(Kind.CONTENT if has_data or (block and not found) else Kind.BLANK, block)
        body = fields(found[key])
        part = Part(_KINDS[key], block, text(body.get("id")))
        part.name = text(body.get("name"))
        has_label = part.name or (part.id and part.kind is Kind.RESULT)
        if not isinstance(body.get("id"), str | None) or (found[key] and not body):
            part.flaw = unread(f"a {part.kind}")
        elif part.kind is Kind.RESULT:
            part.flaw = None if has_label else unread("the name of a result")
        else:
            flaw = call_flaw(found[key] if body else {}, part.id, "args", optional=True)
            part.flaw = within(flaw, block, key)
        return part

    def attachment(self, block: Fields) -> Attachment | None:
        key = "inlineData" if "inlineData" in block else "inline_data"
        blob = fields(block.get(key))
        label = "mimeType" if "mimeType" in blob else "mime_type"
        kind = text(blob.get(label))
        if not kind.startswith(("image/", "application/pdf")):
            return None
        return attached(block, blob.get("data"), (key, label), kind.startswith("image/"))

    def text_block(self, words: str, replacing: Any) -> Any:
        return {"text": words} if isinstance(replacing, Mapping) else type(replacing)(text=words)

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        for message, call in first_calls(replay):
            found = fields(call.block)
            if not (found.get("thoughtSignature") or found.get("thought_signature")):
                key = "thoughtSignature" if "functionCall" in found else "thought_signature"
                # The SDK's objects hold bytes, which it sends as base64.
                is_object = not isinstance(call.block, Mapping)
                skip = base64.urlsafe_b64decode(SKIP_SIGNATURE) if is_object else SKIP_SIGNATURE
                yield unsigned_call(message, call, edited(call.block, **{key: skip}))

    def thinking_in(self, block: Fields) -> Fields | None:
        return block if block.get("thought") is True else None

    def write(self, message: Message) -> Any:
        written = super().write(message)
        if not hasattr(written, "model_validate") or dict not in map(type, written.parts):
            return written
        # A copy of an SDK object is not validated, so a new part would stay a dict inside it.
        parts = written.model_validate({"parts": written.parts}).parts
        return edited(written, parts=parts)

    def lost_result(self, call: Part, message: Message) -> Any:
        body = {"name": call.name, "response": {"error": OUTCOME_UNKNOWN}}
        key = _RESPONSE_OF[_tool_key(fields(call.block))]
        return {key: {"id": call.id, **body} if call.id else body}

    def with_call_id(self, part: Part, id: str) -> Any:
        found = fields(part.block)
        key = _tool_key(found)
        return edited(part.block, **{key: edited(found[key], id=id)})

    def user_message(self, note: str) -> Any:
        return {"role": Role.USER, "parts": [{"text": note}]}
