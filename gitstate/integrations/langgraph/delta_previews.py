"""A preview of a `DeltaChannel` between snapshots, worked out without its reducer.

It is for people and for `gitstate diff`. The graph reads it only after a repair.
"""

from typing import Any

from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from gitstate import Record
from gitstate.integrations.langgraph.codec import Codec

_REMOVE_ALL = "__remove_all__"
_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool")
_MESSAGE_FIELDS = {"content", "type", "id", "additional_kwargs"}
_CODEC = Codec(JsonPlusSerializer())


def updated_preview(channel: str, before: Any, updates: list[Any]) -> Any:
    """Messages are merged by id, as LangGraph's own reducers do.

    Anything else is shown as the last snapshot and the updates since.
    """
    if not updates:
        return before
    if type(before) is dict and list(before) == ["snapshot", "updates"]:
        return {"snapshot": before["snapshot"], "updates": [*before["updates"], *updates]}
    if before is None or (type(before) is list and all(map(is_message, before[-1:]))):
        allows_shorthand = bool(before) or channel == "messages"
        messages = _messages_in(updates, allows_shorthand)
        if messages is not None:
            return _merged(before or [], messages)
    return {"snapshot": before, "updates": updates}


def is_message(stored: Any) -> bool:
    is_model = type(stored) is Record and stored.kind == "model" and type(stored.fields) is dict
    return is_model and stored.fields.keys() >= _MESSAGE_FIELDS


def _messages_in(updates: list[Any], allows_shorthand: bool) -> list[Record] | None:
    messages = []
    for update in updates:
        # A (role, text) tuple is stored as a list.
        is_batch = type(update) is list and not (len(update) == 2 and update[0] in _ROLES)
        for item in update if is_batch else [update]:
            message = item if is_message(item) else allows_shorthand and _spelt_out(item)
            if not message:
                return None
            messages.append(message)
    return messages


def _spelt_out(shorthand: Any) -> Any:
    """The stored form of a message that was given as text, as a pair or as a dict."""
    try:
        return _CODEC.encode(convert_to_messages([shorthand])[0])
    except (ValueError, TypeError, LookupError, AttributeError, NotImplementedError):
        return None


def _merged(before: list[Any], messages: list[Record]) -> list[Any]:
    merged = before.copy()
    try:
        ids = [message.fields["id"] for message in before]  # Quicker, and nearly always enough.
    except (AttributeError, LookupError, TypeError):
        ids = [_id_of(message) for message in before]
    for message in messages:
        id, is_removal = _id_of(message), message.fields["type"] == "remove"
        if is_removal and id == _REMOVE_ALL:
            merged, ids = [], []
        elif id is not None and id in ids:
            index = ids.index(id)
            merged[index] = message
            if is_removal:
                del merged[index], ids[index]
        elif not is_removal:
            merged.append(message)
            ids.append(id)
    return merged


def _id_of(message: Any) -> Any:
    try:
        return message.fields["id"]
    except (AttributeError, LookupError, TypeError):
        return None
