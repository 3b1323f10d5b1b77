"""Pydantic AI's requests and responses, as JSON or as the library's objects."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from gitstate.transcripts.formats import plain
from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN, Format, attached
from gitstate.transcripts.model import Attachment, Entry, Kind, Message, Part, Replay, Role
from gitstate.transcripts.values import Fields, Path, edited, fields, first_value, items, text

_MODULE = "pydantic_ai.messages"
_REQUEST, _RESPONSE = "request", "response"
_CALL, _RETURN, _RETRY = "tool-call", "tool-return", "retry-prompt"
_SPOKEN = ("user-prompt", "text", "thinking", "file", "speech", "retry-feedback", _RETRY)
_CLASSES = {
    _REQUEST: "ModelRequest",
    _RESPONSE: "ModelResponse",
    _CALL: "ToolCallPart",
    _RETURN: "ToolReturnPart",
    _RETRY: "RetryPromptPart",
    "user-prompt": "UserPromptPart",
    "binary": "BinaryContent",
}


def _parts(record: Fields) -> Iterator[Fields]:
    return map(fields, items(record.get("parts")))


def _kind(part: Fields) -> str:
    kind = part.get("part_kind")
    if kind == _CALL:
        return Kind.CALL
    # A retry that names no tool is about the reply's text, though it has an id too.
    if kind == _RETURN or (kind == _RETRY and part.get("tool_name")):
        return Kind.RESULT
    return Kind.CONTENT if kind in _SPOKEN else Kind.ASIDE


def _is_known(part: Fields, side: str) -> bool:
    name, kind = text(part.get("part_kind")), _kind(part)
    if kind not in (Kind.CALL, Kind.RESULT):
        # The library keeps adding kinds, and leaves the provider's own tools unpaired.
        return bool(name) and (not part.get("tool_name") or name.startswith("builtin-"))
    is_named = bool(text(part.get("tool_name")) and text(part.get("tool_call_id")))
    return is_named and side == (_RESPONSE if kind is Kind.CALL else _REQUEST)


def _like(model: Any, key: str, kind: str, **values: Any) -> Any:
    """A new part or message: an object if `model` is one, whose module is then imported already."""
    if isinstance(model, Mapping) or _MODULE not in sys.modules:
        return values | {key: kind}
    made = getattr(sys.modules[_MODULE], _CLASSES[kind])
    return made(
        **{name: item for name, item in values.items() if name in made.__dataclass_fields__}
    )


class PydanticAI(Format, plain.Translator):
    name = "pydantic-ai"
    content_key = "parts"
    nesting = ("parts", "content")
    results_first = False
    joins_next_message = True

    def fits(self, record: Fields) -> bool:
        side = record.get("kind")
        has_parts = side in (_REQUEST, _RESPONSE) and isinstance(record.get("parts"), list | tuple)
        return has_parts and all(_is_known(part, text(side)) for part in _parts(record))

    def claims(self, record: Fields) -> bool:
        return "parts" in record and record.get("kind") in (_REQUEST, _RESPONSE)

    def misnames_messages(self, values: Iterable[Any]) -> bool:
        return not all(self.fits(fields(value)) for value in values if value is not None)

    def read(self, value: Any) -> Message:
        found = fields(value)
        parts = []
        for block in items(found.get("parts")):
            body = fields(block)
            parts.append(Part(_kind(body), block, text(body.get("tool_call_id"))))
        role = Role.ASSISTANT if found.get("kind") == _RESPONSE else Role.USER
        # The library leaves out an empty message by itself.
        return Message(role, value, parts or [Part(Kind.ASIDE, value)])

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = super().replay(entries, file_name)
        last = next((m.value for m in reversed(replay.messages) if m.role == Role.ASSISTANT), None)
        replay.model = text(fields(last).get("model_name"))
        return replay

    def attachment(self, block: Fields) -> Attachment | None:
        kind = text(block.get("media_type"))
        if block.get("kind") != "binary" or not kind.startswith(("image/", "application/pdf")):
            return None
        return attached(block, block.get("data"), ("media_type",), kind.startswith("image/"))

    def attachments(self, holder: Any, path: Path = ()) -> list[tuple[Path, Attachment]]:
        if alone := self.attachment(fields(fields(holder).get("content"))):
            return [((*path, "content"), alone)]
        return super().attachments(holder, path)

    def text_block(self, words: str, replacing: Any) -> Any:
        return words

    def lost_result(self, call: Part, message: Message) -> Any:
        values = {"tool_name": fields(call.block)["tool_name"], "content": OUTCOME_UNKNOWN}
        values |= {"tool_call_id": call.id, "outcome": "failed"}
        if time := fields(message.value).get("timestamp"):  # or each load would date it anew
            values["timestamp"] = time
        return _like(call.block, "part_kind", _RETURN, **values)

    def result_message(self, block: Any) -> Any:
        return _like(block, "kind", _REQUEST, parts=[block])

    def with_call_id(self, part: Part, id: str) -> Any:
        return edited(part.block, tool_call_id=id)

    def class_of(self, made: Fields) -> str | None:
        name = _CLASSES.get(text(made.get("part_kind") or made.get("kind")))
        return name and f"{_MODULE}.{name}"

    def translate(self, record: Fields) -> Fields:
        parts, usage = list(_parts(record)), fields(record.get("usage"))
        is_system = {text(part.get("part_kind")) for part in parts} == {"system-prompt"}
        asker = Role.SYSTEM if is_system else Role.USER
        times = (each.get("timestamp") for each in (record, *parts))
        cost = None
        with suppress(TypeError, ValueError, OverflowError):
            cost = float(usage.get("cost", ""))  # a Decimal, which JSON has as text
        return plain.message(
            Role.ASSISTANT if record["kind"] == _RESPONSE else asker,
            (block for part in parts for block in _plain_blocks(part)),
            next(filter(None, times), None),
            input_tokens=first_value(usage, ("input_tokens", "request_tokens")),
            output_tokens=first_value(usage, ("output_tokens", "response_tokens")),
            cost=cost,
        )


def _plain_blocks(part: Fields) -> Iterable[Any]:
    kind, content = text(part.get("part_kind")), part.get("content")
    id, name = part.get("tool_call_id"), part.get("tool_name")
    if kind.endswith(_CALL):
        return [plain.call(id, name, part.get("args"))]
    if name:
        failed = kind == _RETRY or part.get("outcome", "success") != "success"
        return [plain.result(id, name, list(map(_data_as_text, _readable(content))), failed)]
    if kind == "thinking":
        return [plain.thought(content)]
    return _readable(content or part.get("transcript"))


def _data_as_text(block: Any) -> Any:
    """Tools mostly return data, in which `log` would find no text to quote."""
    is_block = isinstance(block, dict) and ("type" in block or "media_type" in block)
    if isinstance(block, dict | list | int | float) and not is_block:
        with suppress(TypeError, ValueError, RecursionError):
            return json.dumps(block, ensure_ascii=False)
    return block


def _readable(content: Any) -> list[Any]:
    """The blocks of a content, without the bytes of its files."""
    blocks = items(content) or [content]
    return [{"type": "file"} if fields(b).get("kind") == "binary" else b for b in blocks]
