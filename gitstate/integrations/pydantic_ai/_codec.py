"""Pydantic AI's messages and records, to and from its own JSON form. No I/O."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from gitstate import UnstorableValueError
from gitstate.integrations._attachments import with_base64, with_bytes

Json = dict[str, Any]

# A list, because an adapter of a dataclass takes no settings.
_RECORDS = TypeAdapter(
    list[ConversationRecord],
    config=ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"),
)


class Entry(NamedTuple):
    """A `ConversationEntry` whose message is JSON."""

    id: str
    parent_id: str | None
    message: Json


def dump_messages(messages: Sequence[ModelMessage]) -> list[Json]:
    """Leaves out empty fields that loading brings back, which would be half of every diff."""
    dumped = _dump(ModelMessagesTypeAdapter, list(messages))
    for message, json in zip(messages, dumped, strict=True):
        for value, fields in [(message, json), *zip(message.parts, json["parts"], strict=True)]:
            for field in dataclasses.fields(value):
                if field.default is None and fields.get(field.name) is None:
                    fields.pop(field.name, None)
        if "usage" in json:
            json["usage"] = {key: amount for key, amount in json["usage"].items() if amount}
    return [with_bytes(json, lambda _, each: each.get("kind") == "binary") for json in dumped]


def dump_entries(entries: Sequence[ConversationEntry]) -> list[Entry]:
    messages = dump_messages([entry.message for entry in entries])
    return [Entry(e.id, e.parent_id, m) for e, m in zip(entries, messages, strict=True)]


def load_entries(entries: Sequence[Entry]) -> list[ConversationEntry]:
    messages = ModelMessagesTypeAdapter.validate_python([with_base64(e.message) for e in entries])
    return [
        ConversationEntry(id=entry.id, parent_id=entry.parent_id, message=message)
        for entry, message in zip(entries, messages, strict=True)
    ]


def dump_record(record: ConversationRecord) -> Json:
    return _dump(_RECORDS, [record])[0]


def load_record(fields: Json) -> ConversationRecord:
    return _RECORDS.validate_python([fields])[0]


def _dump(adapter: TypeAdapter[Any], values: list[Any]) -> list[Json]:
    try:
        dumped: list[Json] = adapter.dump_python(values, mode="json")
    except ValueError as error:
        raise UnstorableValueError(
            f"Pydantic AI can't write this conversation as JSON, so nothing was saved: {error}. "
            "Keep tool results and metadata to values that pydantic can serialize."
        ) from error
    return dumped
