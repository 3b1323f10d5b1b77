"""The texts of a message or any other plain value, with the one that sums it up best first."""

import json
from collections.abc import Callable, Iterator
from typing import Any

_MAX_ITEMS_SEARCHED = 16
# The best summary first. Items that are not messages have these keys too.
_USUAL_KEYS = (
    *("message", "payload", "data", "text", "content", "parts", "output", "result"),
    *("command", "cmd", "query", "path", "file_path", "tool_calls", "function", "input"),
    *("arguments", "args", "summary", "thinking"),
)


def call_text(name: str, arguments: Any) -> str:
    """A tool call as it would be written in code: `refund(amount=5000)`."""
    if not isinstance(arguments, dict):
        return f"{name}({'' if arguments in (None, '') else one_line(arguments)})"
    return f"{name}({', '.join(f'{key}={one_line(value)}' for key, value in arguments.items())})"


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
