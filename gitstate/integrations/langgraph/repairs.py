"""A thread that `gitstate repair` has mended, in terms that a graph can go on from."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import messages_from_dict

from gitstate import Checkpoint
from gitstate.integrations.langgraph.deltas import is_message
from gitstate.integrations.langgraph.history import FOREIGN, CommitInfo
from gitstate.integrations.langgraph.values import Codec


def is_repair(commit: Checkpoint) -> bool:
    return commit.step == "repair" and CommitInfo.read(commit).kind == FOREIGN


def below_repairs(line: Iterable[Checkpoint]) -> CommitInfo | None:
    """The first commit of a line, given newest first, that is not a repair."""
    return next((CommitInfo.read(commit) for commit in line if not is_repair(commit)), None)


def with_classes(mended: Any, damaged: Any, number: int, codec: Codec) -> Any:
    """A repair writes plain dicts, where the graph's nodes expect LangChain's classes."""
    if type(mended) is not list or type(damaged) is not list or not any(map(is_message, damaged)):
        return mended
    messages = mended.copy()
    for place, item in enumerate(mended):
        if type(item) is dict and item not in damaged:
            fields = codec.decode(item)
            fields["id"] = fields.get("id") or f"repair-{number}-{place}"
            try:
                [message] = messages_from_dict([{"type": fields["type"], "data": fields}])
            except (KeyError, ValueError):
                continue  # It was a dict in some other form before the repair too.
            messages[place] = codec.encode(message)
    return messages
