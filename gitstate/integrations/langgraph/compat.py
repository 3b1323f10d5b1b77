"""What differs between LangGraph's versions."""

from collections.abc import Callable
from typing import Any, Literal

import ormsgpack
from langgraph.checkpoint import base
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from gitstate import InvalidInputError, UnsupportedFormatError

writes_sort_key: Callable[[str, str, int], Any] = getattr(
    base, "writes_sort_key", lambda path, task, index: (path, task, index)
)

SNAPSHOT_EXTENSION = 7
_WRAPPERS = "langgraph.checkpoint.serde."


def _snapshot_class() -> Any:
    """The class that wraps a `DeltaChannel`'s whole value, or None before LangGraph 1.2.

    Its name is private, so it is found by its MessagePack code, which stored data keeps fixed.
    """
    packed = ormsgpack.packb(ormsgpack.Ext(SNAPSHOT_EXTENSION, ormsgpack.packb("probe")))
    try:
        found = JsonPlusSerializer().loads_typed(("msgpack", packed))
    except ValueError:
        return None
    return type(found) if isinstance(found, tuple) and found == ("probe",) else None


_Snapshot = _snapshot_class()


def is_snapshot(channel: str, value: Any) -> bool:
    """Whether the value is a one-item tuple that holds a `DeltaChannel`'s whole value.

    LangGraph's other wrappers are refused: stored as plain values, they would lose their meaning.
    """
    kind = type(value)
    if kind is _Snapshot:
        return True
    if kind.__module__.startswith(_WRAPPERS):
        raise InvalidInputError(
            f"Channel {channel!r} holds LangGraph's {kind.__name__}, which this GitSaver can't "
            "store. Upgrade gitstate, or give the channel a plain reducer."
        )
    return False


def is_transcript(value: Any, role: Literal["Write", "Ref"]) -> bool:
    """Whether it is a `TranscriptChannel`'s new messages, or another saver's pointer to them."""
    kind = type(value)
    return kind.__name__ == f"_Transcript{role}" and kind.__module__.startswith(_WRAPPERS)


def as_snapshot(channel: str, value: Any) -> Any:
    if _Snapshot is None:
        raise UnsupportedFormatError(
            f"Channel {channel!r} was saved as a DeltaChannel, which the installed LangGraph "
            "can't rebuild. It needs langgraph 1.2 or later; if you have that, upgrade gitstate."
        )
    return _Snapshot(value)
