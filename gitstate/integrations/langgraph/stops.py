"""What a commit's `meta` says of a run that has stopped: its error, or the question that it asks.

The text is made from stored values, so what the serializer encrypts is never in it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from gitstate import Record
from gitstate.integrations._reasons import as_reason
from gitstate.integrations.langgraph.codec import is_opaque
from gitstate.integrations.langgraph.history import FAILED, WAITING
from gitstate.integrations.langgraph.pending import Write


def still_open(reports: Iterable[list[Write]]) -> list[Write]:
    """The interrupts and errors that their tasks have not got past. Give reports oldest first."""
    stops: dict[str, list[Write]] = {}
    for report in reports:
        for task in dict.fromkeys(write.task for write in report):
            own = [write for write in report if write.task == task]
            found = [write for write in own if write.channel in (INTERRUPT, ERROR)]
            if len(found) > 1 and any(write.channel == RESUME for write in own):
                # Another saver's copy has no order. The question was answered, and then it failed.
                found = [write for write in found if write.channel == ERROR] or found
            is_finished = any(write.place >= 0 for write in own)
            stops[task] = [stop for stop in found if stop.channel == ERROR or not is_finished]
    return [stop for found in stops.values() for stop in found]


def as_meta(stops: list[Write]) -> dict[str, str]:
    errors = [_text(stop.value) or "an error" for stop in stops if stop.channel == ERROR]
    # LangGraph cancels the tasks beside one that fails.
    errors = [text for text in errors if not text.startswith("CancelledError(")] or errors
    questions = [
        _text(_question(each)) or "an answer"
        for stop in stops
        if stop.channel == INTERRUPT
        for each in (stop.value if type(stop.value) is list and stop.value else [stop.value])
    ]
    found = {FAILED: errors, WAITING: questions}
    return {
        key: as_reason("; ".join(dict.fromkeys(texts))) for key, texts in found.items() if texts
    }


def declared_in(meta: Mapping[str, Any]) -> dict[str, str]:
    return {key: meta[key] for key in (FAILED, WAITING) if meta.get(key)}


def _question(interrupt: Any) -> Any:
    match interrupt:
        # LangChain's human in the loop, whose other fields repeat the calls at length.
        case Record(fields={"value": {"action_requests": [{"name": _, "args": _}, *_] as calls}}):
            named = (f"{c.get('name')} {_text(c.get('args'))}" for c in calls if type(c) is dict)
            return f"approval of {', '.join(named)}"
        case Record(fields={"value": value}):
            return value
    return interrupt


def _text(stored: Any) -> str:
    """Like JSON with no quotes or escapes, so that a purge finds each string as it was given."""
    if is_opaque(stored) or stored is None or type(stored) is bytes:
        return ""
    if type(stored) is Record:
        return _text(stored.fields)
    if type(stored) is dict:
        return "{" + ", ".join(f"{key}: {_text(item)}" for key, item in stored.items()) + "}"
    if type(stored) is list:
        return "[" + ", ".join(map(_text, stored)) + "]"
    return str(stored)
