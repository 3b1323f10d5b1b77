"""Gemini `contents`, with keys in either spelling."""

from typing import Any

from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN, Format, call_flaw, unread, within
from gitstate.transcripts.formats.vocabulary import Vocabulary
from gitstate.transcripts.model import Flaw, Kind, Message, Part, Role
from gitstate.transcripts.values import Fields, edited, fields, items, text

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


class Gemini(Format):
    name = "gemini"
    vocabulary = Vocabulary(
        roles=(("model", Role.ASSISTANT),),
        content=("parts",),
        call_keys=tuple(_RESPONSE_OF),
        result_keys=tuple(_RESPONSE_OF.values()),
        media=("inlineData", "inline_data"),
        usage=("usage_metadata", "usageMetadata"),
        input_tokens=("promptTokenCount",),
        output_tokens=("candidatesTokenCount",),
    )
    content_key = "parts"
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
