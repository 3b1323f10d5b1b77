"""The texts of a message or any other plain value, with the one that sums it up best first."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_MAX_ITEMS_SEARCHED = 16
# The best summary first. Items that are not messages have these keys too.
_USUAL_KEYS = (
    *("message", "payload", "data", "text", "content", "parts", "output", "result"),
    *("command", "cmd", "query", "path", "file_path", "tool_calls", "function", "input"),
    *("arguments", "args", "summary", "thinking"),
)
_HOLDER_KEYS = ("message", "payload", "data", "content", "parts")
_CALL_KEYS = ("tool_calls", "function", "function_call", "functionCall", "toolUse")
_NAME_KEYS, _ARGUMENT_KEYS = ("name", "toolName", "tool_name"), ("args", "arguments", "input")
_MAX_ARGUMENT_LENGTH = 60


def calls_in(item: Any) -> list[str]:
    """The tool calls that a message makes, each as `call_text` gives it, with long values cut.

    It goes by the usual keys, since the formats are slow to import.
    """
    found, stack = [], [(item, False)]
    while stack:
        value, is_listed = stack.pop()
        if isinstance(value, list | tuple):
            stack += [(each, is_listed) for each in reversed(value[:_MAX_ITEMS_SEARCHED])]
        elif isinstance(value, dict):
            name = next((value[key] for key in _NAME_KEYS if key in value), None)
            given = [value[key] for key in _ARGUMENT_KEYS if key in value]
            kind = str(value.get("type", value.get("part_kind"))).lower()
            if isinstance(name, str) and given and (is_listed or kind.endswith(("call", "use"))):
                found.append(call_text(name, _parsed(given[0]), _MAX_ARGUMENT_LENGTH))
            # LangChain repeats the calls among its content.
            elif inner := [key for key in _CALL_KEYS if _is_filled(value.get(key))]:
                stack.append((value[inner[0]], True))
            else:
                stack += [(value[key], False) for key in _HOLDER_KEYS if key in value]
    return found


def call_text(name: str, arguments: Any, max_length: int | None = None) -> str:
    """A tool call as it would be written in code: `refund(amount=5000)`."""

    def written(value: Any) -> str:
        text = one_line(value)
        return text if max_length is None or len(text) <= max_length else text[:max_length] + "…"

    if not isinstance(arguments, dict):
        is_absent = arguments is None or (isinstance(arguments, str) and not arguments)
        return f"{name}({'' if is_absent else written(arguments)})"
    return f"{name}({', '.join(f'{key}={written(value)}' for key, value in arguments.items())})"


def _is_filled(value: Any) -> bool:
    return isinstance(value, dict | list | tuple) and bool(value)


def _parsed(arguments: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    return arguments


def one_line(value: Any) -> str:
    """As JSON, where it has that form."""
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return "…"


def excerpts(item: Any) -> Iterator[str]:
    yield from _texts(item, lambda _: [])
    if not isinstance(item, dict | list | tuple):
        return
    # The formats are slow to import, and the usual keys are enough for most items.
    from gitstate.transcripts.messages import values_in

    yield from _texts(item, values_in)


def _texts(item: Any, other_values: Callable[[dict[str, Any]], list[Any]]) -> Iterator[str]:
    stack = [item]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            inner = [value[key] for key in _USUAL_KEYS if key in value] + other_values(value)
            # Each once, or the work would double at every level.
            stack += reversed({id(each): each for each in inner}.values())
        elif isinstance(value, list | tuple):
            start = value[:_MAX_ITEMS_SEARCHED]
            is_words = all(isinstance(word, str) for word in start)
            stack += [" ".join(start)] if is_words else reversed(start)
