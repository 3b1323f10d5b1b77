"""The Vercel AI SDK's model messages, and the core messages of its version 4."""

from collections.abc import Iterable
from typing import Any

from gitstate.transcripts.formats import plain
from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN, Format, attached, attached_url
from gitstate.transcripts.model import Attachment, Entry, Flaw, Kind, Message, Part, Replay, Role
from gitstate.transcripts.values import (
    Fields,
    Path,
    edited,
    fields,
    first_value,
    items,
    quoted,
    text,
)

_ROLES = (Role.USER, Role.ASSISTANT, Role.TOOL, Role.SYSTEM)
_CALL, _RESULT, _APPROVAL = "tool-call", "tool-result", "tool-approval-request"
_OUTPUTS = ("output", "result")
_FILES = ("file", "media", "image-data", "file-data")
_OTHER_BLOCKS = {
    Role.ASSISTANT: ("text", "file", "reasoning", "redacted-reasoning", _APPROVAL),
    Role.USER: ("text", "file", "image"),
    Role.TOOL: ("tool-approval-response",),
}
# Libraries built on the SDK keep a call's result inside it, under keys of their own.
_CALL_KEYS = {
    *("type", "toolCallId", "toolName", "input", "args", "providerExecuted", "providerOptions"),
    *("providerMetadata", "experimental_providerMetadata", "dynamic", "title", "toolMetadata"),
}


def missing_input(part: Part) -> Flaw:
    problem = f"call {quoted(part.id)} has no input"
    return Flaw("malformed-call", problem, "gave it an empty one", edited(part.block, input={}))


def file_in(block: Fields, key: str) -> Attachment | None:
    """An image or a PDF, as base64, bytes or a URL under the key."""
    label = "mimeType" if "mimeType" in block else "mediaType"
    kind = text(block.get(label))
    is_image = block.get("type") == "image" or kind.startswith("image/")
    if not is_image and kind != "application/pdf":
        return None
    if text(block.get(key)).startswith("data:"):  # The SDK then goes by the URL's own label.
        return attached_url(block, (key,), is_image)
    return attached(block, None if key == "url" else block.get(key), (label,), is_image)


def _blocks(record: Fields) -> Iterable[Fields]:
    return map(fields, items(record.get("content")))


def _is_known(block: Fields, role: str) -> bool:
    kind = block.get("type")
    if kind not in (_CALL, _RESULT):
        return kind in _OTHER_BLOCKS.get(role, ())
    if not text(block.get("toolCallId")) or not text(block.get("toolName")):
        return False
    if kind == _CALL:
        return role == Role.ASSISTANT and block.keys() <= _CALL_KEYS
    return role in (Role.TOOL, Role.ASSISTANT) and not block.keys().isdisjoint(_OUTPUTS)


class VercelModel(Format, plain.Translator):
    name = "vercel-model"
    nesting = ("content", "output", "value")

    def fits(self, record: Fields) -> bool:
        role, content = record.get("role"), record.get("content")
        if role not in _ROLES or "tool_calls" in record:
            return False
        if isinstance(content, list):
            return all(_is_known(block, role) for block in _blocks(record))
        return isinstance(content, str) and role != Role.TOOL

    def claims(self, record: Fields) -> bool:
        return "role" in record and any(b.get("type") in (_CALL, _RESULT) for b in _blocks(record))

    def misnames_messages(self, values: Iterable[Any]) -> bool:
        return not all(self.fits(fields(value)) for value in values if value is not None)

    def read(self, value: Any) -> Message:
        found = fields(value)
        role = text(found.get("role"))
        parts = [self._read_block(block, role) for block in items(found.get("content"))]
        if role == Role.TOOL:  # The SDK leaves out an empty one by itself.
            return Message(role, value, parts or [Part(Kind.ASIDE, value)])
        is_text = isinstance(found.get("content"), str)
        return Message(role, value, [Part(Kind.CONTENT, value)] if is_text else parts)

    def _read_block(self, block: Any, role: str) -> Part:
        found = fields(block)
        kind, id = found.get("type"), text(found.get("toolCallId"))
        if kind == _RESULT:
            return Part(Kind.RESULT if role == Role.TOOL else Kind.SERVER_RESULT, block, id)
        if kind != _CALL:
            return Part(Kind.ASIDE if text(kind).startswith("tool-") else Kind.CONTENT, block, id)
        part = Part(Kind.SERVER_CALL if found.get("providerExecuted") else Kind.CALL, block, id)
        part.stays_open = part.kind is Kind.SERVER_CALL  # The SDK wants no result for it.
        if "input" not in found and "args" not in found:
            part.flaw = missing_input(part)
        return part

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = super().replay(entries, file_name)
        # An answer made up for a call that waits for approval would keep the tool from running.
        last = next((m for m in reversed(replay.messages) if m.role != Role.TOOL), None)
        parts = last.parts if last else []
        asked = {part.id for part in parts if fields(part.block).get("type") == _APPROVAL}
        for part in parts:
            part.stays_open |= part.kind is Kind.CALL and part.id in asked
        return replay

    def attachment(self, block: Fields) -> Attachment | None:
        if block.get("type") == "image":  # The SDK labels these by their bytes.
            found = file_in(block, "image")
            return found and found._replace(type=None)
        return file_in(block, "data") if block.get("type") in _FILES else None

    def attachments(self, holder: Any, path: Path = ()) -> list[tuple[Path, Attachment]]:
        is_sent_as_text = path[-1:] == ("output",) and fields(holder).get("type") != "content"
        return [] if is_sent_as_text else super().attachments(holder, path)

    def lost_result(self, call: Part, message: Message) -> Any:
        found = fields(call.block)
        block = {"type": _RESULT, "toolCallId": call.id, "toolName": found["toolName"]}
        if "args" in found:
            return block | {"result": OUTCOME_UNKNOWN, "isError": True}
        return block | {"output": {"type": "error-text", "value": OUTCOME_UNKNOWN}}

    def result_message(self, block: Any) -> Any:
        return {"role": Role.TOOL, "content": [block]}

    def with_call_id(self, part: Part, id: str) -> Any:
        return edited(part.block, toolCallId=id)

    def translate(self, record: Fields) -> Fields:
        return record | {"content": list(map(_plain_block, _blocks(record)))}


def _plain_block(block: Fields) -> Fields:
    if block.get("type") != _RESULT or "toolCallId" not in block:
        return block
    output, failed = first_value(block, (*_OUTPUTS, "content")), bool(block.get("isError"))
    if "output" in block and (kind := text(fields(output).get("type"))):
        failed = kind.startswith("error") or kind == "execution-denied"
        output = output.get("value", output.get("reason", output))
    return plain.result(block["toolCallId"], block.get("toolName"), output, failed)
