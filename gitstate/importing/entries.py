"""What the entries of a transcript say of themselves: a name for the step, and a time.

Any JSON may be imported, so this goes by the keys that the known formats share, and never fails.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_WRAPPERS = ("message", "payload", "data", "kwargs")
_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "function": "tool",
    "toolresult": "tool",
}
_TYPES_THAT_ARE_ROLES = ("human", "ai", "system", "tool", "user", "assistant")
_CALL_TYPES = ("tool_use", "toolCall", "tool-call", "_call")
_RESULT_TYPES = ("tool_result", "tool-result", "_call_output")
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_TIME_KEYS = ("timestamp", "created_at", "createdAt", "time", "ts", "created")
_LONGEST_WORD, _MOST_TOOLS_NAMED = 48, 3
# Seconds since 1970, from 2001 to 2096. A smaller number is a duration or a counter.
_EARLIEST, _LATEST = 1e9, 4e9

Object = dict[str, Any]


def step_names(entries: Sequence[Any]) -> list[str]:
    """Such as `user`, `call-search` and `result-search`. Capitals would be escaped in tags."""
    tools: dict[str, str] = {}
    return [_step_name(entry, tools).lower() for entry in entries]


def times(entries: Sequence[Any]) -> list[datetime | None]:
    """An entry without a time takes the one before it, or at the start the first that is given."""
    found = [_time_of(entry) for entry in entries]
    latest = next(filter(None, found), None)
    return [latest := time or latest for time in found]


def is_message(entry: Any) -> bool:
    return isinstance(entry, dict) and bool(_role(layers_of(entry)))


def parse_time(value: Any) -> datetime | None:
    """ISO text (UTC unless it says otherwise), or seconds to nanoseconds since 1970."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            time = datetime.fromisoformat(value)
            time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
            # A time that was never set is written as the year 1 or 1970.
            return time if time.year > 1970 else None
        if type(value) in (int, float, str):
            for per_second in (1, 1e3, 1e6, 1e9):
                if _EARLIEST <= (seconds := float(value) / per_second) < _LATEST:
                    return datetime.fromtimestamp(seconds, UTC)
    return None


def _time_of(entry: Any) -> datetime | None:
    given = (layer[key] for layer in layers_of(entry) for key in _TIME_KEYS if key in layer)
    return next(filter(None, map(parse_time, given)), None)


def _step_name(entry: Any, tools: dict[str, str]) -> str:
    layers = layers_of(entry)
    if not layers:
        return "entry"
    message, role = layers[-1], _role(layers)
    called, answered = [], []
    for call in _calls(message):
        named = call.get("function") or call.get("custom")
        name = _word(named if isinstance(named, dict) else call, "name", "toolName")
        called.append(name or _word(call, "type").removesuffix("_call"))
        tools[_id(call)] = called[-1]
    tools.pop("", None)
    if called:
        return _naming("call", called)
    for result in [message] if role == "tool" else _parts(message, _RESULT_TYPES, _RESULT_KEYS):
        answered.append(_word(result, "toolName", "name") or tools.get(_id(result), ""))
    if answered:
        return _naming("result", answered)
    if role:
        kinds = {_word(block, "type") for block in _blocks(message)}
        return "thinking" if kinds and kinds <= {"thinking", "redacted_thinking"} else role
    labels = (_word(layer, "type", "step", "event", "kind", "name") for layer in reversed(layers))
    return next(filter(None, labels), "entry")


def _naming(kind: str, tools: list[str]) -> str:
    return "-".join([kind, *list(dict.fromkeys(filter(None, tools)))[:_MOST_TOOLS_NAMED]])


def layers_of(entry: Any) -> list[Object]:
    """The entry, and then the message inside it, if it wraps one."""
    if not isinstance(entry, dict):
        return []
    wrapped = [entry[key] for key in _WRAPPERS if isinstance(entry.get(key), dict)]
    return [entry] if "role" in entry else [entry, *wrapped[:1]]


def _role(layers: list[Object]) -> str:
    types = (_word(layer, "type") for layer in layers)
    role = _word(layers[-1], "role") or next((t for t in types if t in _TYPES_THAT_ARE_ROLES), "")
    return _ROLES.get(role.lower(), role.lower())


def _calls(message: Object) -> list[Object]:
    return _objects(message.get("tool_calls")) or list(_parts(message, _CALL_TYPES, _CALL_KEYS))


def _parts(message: Object, types: tuple[str, ...], keys: tuple[str, ...]) -> Iterator[Object]:
    """The message or its blocks, where they have one of the types or hold one of the keys."""
    for block in (message, *_blocks(message)):
        if _word(block, "type").endswith(types):
            yield block
        else:
            yield from _objects([block.get(key) for key in keys])


def _blocks(message: Object) -> list[Object]:
    return _objects(message.get("content")) or _objects(message.get("parts"))


def _objects(items: Any) -> list[Object]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _id(block: Object) -> str:
    several = block.get("tool_call_ids")
    ids = [*(several if isinstance(several, list) else ()), *map(block.get, _ID_KEYS)]
    return next((id for id in ids if isinstance(id, str) and id), "")


def _word(block: Object, *keys: str) -> str:
    texts = (text.strip() for text in map(block.get, keys) if isinstance(text, str))
    return next(filter(None, texts), "")[:_LONGEST_WORD]
