"""Recognises what `gitstate repair` saved, and turns it into values that a graph can use."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import messages_from_dict

from gitstate import Checkpoint
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.delta_previews import is_message
from gitstate.integrations.langgraph.history import FOREIGN, UNSAVED, CommitInfo


def is_repair(commit: Checkpoint) -> bool:
    """What a restore saved of the folder counts too, as a repair that changed no value."""
    return commit.step in ("repair", UNSAVED) and CommitInfo.read(commit).kind == FOREIGN


def below_repairs(branch: Iterable[Checkpoint]) -> CommitInfo | None:
    """The first commit of a branch, given newest first, that is not a repair."""
    return next((CommitInfo.read(commit) for commit in branch if not is_repair(commit)), None)


def with_classes(repaired: Any, damaged: Any, number: int, codec: Codec) -> Any:
    """Turns the plain dicts that a repair added into LangChain's message classes."""
    if type(repaired) is not list or type(damaged) is not list or not any(map(is_message, damaged)):
        return repaired
    messages = repaired.copy()
    for index, item in enumerate(repaired):
        if type(item) is dict and item not in damaged:
            fields = codec.decode(item)
            fields["id"] = fields.get("id") or f"repair-{number}-{index}"
            try:
                [message] = messages_from_dict([{"type": fields["type"], "data": fields}])
            except (KeyError, ValueError):
                continue  # It was a dict in some other form before the repair too.
            messages[index] = codec.encode(message)
    return messages
