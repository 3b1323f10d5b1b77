"""Gemini CLI sessions, as JSON or JSON Lines. A reply holds its calls and their results."""

from collections.abc import Iterator
from typing import Any

from gitstate.transcripts.formats import plain
from gitstate.transcripts.model import Role
from gitstate.transcripts.values import Fields, fields, first_value, items, text

_TYPES = (Role.USER, "gemini", "info", "warning", "error")
_RESPONSES = ("functionResponse", "function_response")
_UPDATES = ("$set", "$rewindTo")


def gemini_blocks(content: Any) -> Iterator[Any]:
    """A text, a part or a list of either, as plain blocks."""
    for part in content if isinstance(content, list) else [content]:
        found = fields(part)
        if call := fields(first_value(found, ("functionCall", "function_call"))):
            yield plain.call(call.get("id"), call.get("name"), call.get("args"))
        elif answer := fields(first_value(found, _RESPONSES)):
            failed = bool(fields(answer.get("response")).get("error"))
            yield plain.result(answer.get("id"), answer.get("name"), _output(part), failed)
        else:
            yield plain.thought(found.get("text")) if found.get("thought") else part


def _output(part: Any) -> Any:
    response = fields(first_value(fields(part), _RESPONSES)).get("response", part)
    only = (
        first_value(fields(response), ("output", "error")) if len(fields(response)) == 1 else None
    )
    return response if only is None else only


class GeminiCLI(plain.Translator):
    name = "gemini-cli"

    def claims(self, record: Fields) -> bool:
        if record.get("type") in _TYPES:
            is_other = not record.keys().isdisjoint(("role", "uuid", "parentId", "message"))
            return record.keys() >= {"id", "timestamp", "content"} and not is_other
        is_update = len(record) == 1 and not record.keys().isdisjoint(_UPDATES)
        return is_update or ("projectHash" in record and "sessionId" in record)

    def translate(self, record: Fields) -> Fields:
        kind = record.get("type")
        if "$rewindTo" in record:
            return plain.event("rewind")
        if "$set" in record:
            return plain.event("update", fields(record["$set"]).get("lastUpdated"))
        if kind not in _TYPES:
            return plain.event("session", record.get("startTime"))
        tokens = fields(record.get("tokens"))
        return plain.message(
            Role.ASSISTANT if kind == "gemini" else kind,
            _blocks(record),
            record["timestamp"],
            input_tokens=tokens.get("input"),
            output_tokens=tokens.get("output"),
        )


def _blocks(record: Fields) -> Iterator[Any]:
    for thought in map(fields, items(record.get("thoughts"))):
        words = (text(thought.get("subject")), text(thought.get("description")))
        yield plain.thought(": ".join(filter(None, words)))
    yield from gemini_blocks(record["content"])
    for call in map(fields, items(record.get("toolCalls"))):
        id, name, result = call.get("id"), call.get("name"), call.get("result")
        yield plain.call(id, name, call.get("args"))
        failed = call.get("status") in ("error", "cancelled")
        if result is not None or failed:
            yield plain.result(id, name, list(map(_output, items(result) or [result])), failed)
