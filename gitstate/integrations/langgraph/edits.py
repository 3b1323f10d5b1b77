"""Turns the memory that a repair, an edit or a save has left into values that a graph can use."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import convert_to_messages, messages_from_dict

from gitstate import Record
from gitstate.integrations.langgraph import display
from gitstate.integrations.langgraph.codec import Codec, is_opaque
from gitstate.integrations.langgraph.delta_previews import is_message


class Unusable(Exception):
    """Says what is wrong with the memory."""


def changed_channels(
    memory: Any, before: Mapping[str, Any], deltas: Collection[str], tag: str, codec: Codec
) -> dict[str, Any]:
    """The stored form of each channel that differs. `tag` goes into the ids of new messages."""
    if type(memory) is not dict:
        raise Unusable("its memory is not a dict of the graph's state")
    # A `DeltaChannel` with no value would be rebuilt from its writes. None makes it empty.
    changed: dict[str, Any] = {name: None for name in deltas if name not in memory}
    for name, given in memory.items():
        if not (type(name) is str and display.is_state(name)):
            raise Unusable(f"{name!r} can't be a key of a graph's state")
        old = before.get(name)
        try:
            value = _with_classes(given, old, codec)
            if name in before and _is_same(value, old):
                continue
            if type(value) is list and (name == "messages" or _has_messages(old)):
                value = _as_messages(value, old, tag, codec)
            loaded = codec.decode(value)
        except (ValueError, TypeError, LookupError) as error:
            raise Unusable(f"the graph can't load its {name!r} ({error})") from None
        if type(value) is dict and name in deltas and value.keys() >= {"snapshot", "updates"}:
            raise Unusable(f"{name!r} is a DeltaChannel, and its updates can't be changed")
        if _has_messages(old) and value is not None and type(value) is not list:
            raise Unusable(f"{name!r} must stay a list of messages")
        changed[name] = encoded if is_opaque(encoded := codec.encode(loaded)) else value
    return changed


def _with_classes(new: Any, old: Any, codec: Codec) -> Any:
    """Gives back the classes that values lost when they were loaded as plain data."""
    if type(old) is Record:
        is_same_class = type(new) is Record and new.name == old.name
        if not (is_same_class or _fits(new, old)):
            return new
        found = replace(
            old, fields=_with_classes(new.fields if is_same_class else new, old.fields, codec)
        )
        # LangGraph's serializer gives None, or the fields, for an object that it can't build.
        if found != old and type(codec.decode(found)) is not type(codec.decode(old)):
            raise ValueError(f"that is no valid {old.name}")
        return found
    if type(new) is type(old) is dict:
        return {key: _with_classes(item, old.get(key), codec) for key, item in new.items()}
    if type(new) is type(old) is list and old:
        by_id = {_id_of(item): item for item in old if _id_of(item)}
        return [
            _with_classes(item, by_id.get(_id_of(item), old[min(index, len(old) - 1)]), codec)
            for index, item in enumerate(new)
        ]
    return new


def _is_same(new: Any, old: Any) -> bool:
    """`==` would take 1 for True, and not NaN for NaN."""
    if type(new) is not type(old):
        return False
    if type(new) is Record:
        return bool(new.name == old.name) and _is_same(new.fields, old.fields)
    if type(new) is dict:
        return new.keys() == old.keys() and all(_is_same(new[key], old[key]) for key in new)
    if type(new) is list:
        return len(new) == len(old) and all(map(_is_same, new, old))
    return bool(new == old or (new != new and old != old))


def _fits(new: Any, old: Record) -> bool:
    if type(new) is not type(old.fields):
        return False
    if type(new) is not dict:
        return True
    is_other_message = is_message(old) and (new.get("type"), _id_of(new)) != (
        old.fields["type"],
        _id_of(old),
    )
    return new.keys() == old.fields.keys() and not is_other_message


def _id_of(item: Any) -> str:
    fields = item.fields if type(item) is Record else item
    return fields["id"] if type(fields) is dict and type(fields.get("id")) is str else ""


def _has_messages(stored: Any) -> bool:
    return type(stored) is list and any(map(is_message, stored))


def _as_messages(items: list[Any], old: Any, tag: str, codec: Codec) -> list[Any]:
    """Turns new dicts, pairs and texts into LangChain's message classes."""
    old = old if type(old) is list else []
    if old and not _has_messages(old):
        return items  # The graph keeps its messages in some other form.
    messages = items.copy()
    for index, item in enumerate(items):
        if type(item) is Record or item in old:
            continue
        given = codec.decode(item)
        try:
            if type(given) is dict and "type" in given and "role" not in given:
                [message] = messages_from_dict([{"type": given["type"], "data": given}])
            else:
                [message] = convert_to_messages([given])
        except (ValueError, TypeError, LookupError, NotImplementedError):
            continue
        message.id = message.id or f"{tag}-{index}"
        messages[index] = codec.encode(message)
    return messages
