"""What people see of a checkpoint: its step name, and which channels are its memory."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gitstate import Record
from gitstate.integrations.langgraph.pending import Write

SENDS = "__pregel_tasks"

_ROUTING_PREFIXES = ("__", "branch:", "join:", "start:")
_STATE_CHANNELS = ("__root__", "__previous__")
_TRIGGER = "branch:to:"
# A task's path names a node, or a `Send` by its index. A task inside it has the path as a prefix.
_TASK_PATH = re.compile(r"~__pregel_pull, (.+?)(?:, \d{10}|, node_error_handler|$)|push, (\d{10})")
_MAX_NODES_NAMED = 8


def is_state(channel: str) -> bool:
    """Whether a channel is the user's, as opposed to LangGraph's own routing."""
    return channel in _STATE_CHANNELS or not channel.startswith(_ROUTING_PREFIXES)


def nodes_that_ran(
    seen: Mapping[str, Mapping[str, Any]],
    seen_before: Mapping[str, Mapping[str, Any]],
    snapshots: Collection[str],
) -> list[str]:
    """The nodes that saw a new version of a channel. Snapshots don't count: all nodes see those."""
    return [
        node
        for node, versions in seen.items()
        if (node == "__start__" or not node.startswith("__"))
        and any(
            channel not in snapshots and seen_before.get(node, {}).get(channel) != version
            for channel, version in versions.items()
        )
    ]


def nodes_sent_to(sends: Any) -> list[str]:
    """The nodes of a list of `Send`s, stored or loaded."""
    nodes = []
    for send in sends if type(sends) is list else ():
        match send:
            case Record(fields={"data": [_, "Send", [str(node), *_]]}) | object(node=node):
                nodes.append(node)
    return nodes


def checkpoint_step(ns: str, source: object, nodes: Iterable[str]) -> str:
    if source in ("input", "update", "fork"):
        return _within(ns, f"__{source}__")
    names = sorted(set(nodes))
    if len(names) > 1 and "__start__" in names:
        names.remove("__start__")
    if len(names) > _MAX_NODES_NAMED:
        names[_MAX_NODES_NAMED:] = ["..."]
    return _within(ns, "+".join(names) or "__step__")


def node_of(write: Write, channels: Collection[str], sent_to: list[str]) -> str:
    """The node that wrote it, given its checkpoint's channels and sends. Empty if unknown."""
    if found := _TASK_PATH.search(write.path):
        return found[1] or "".join(sent_to[int(found[2]) :][:1])
    # An imported write has no path, but most steps have one node.
    due = {*sent_to, *(name[len(_TRIGGER) :] for name in channels if name.startswith(_TRIGGER))}
    return due.pop() if len(due) == 1 else ""


def stop_step(stop: Write, node: str) -> str:
    return _within(stop.ns, f"{node}:{stop.channel}" if node else stop.channel)


def _within(ns: str, name: str) -> str:
    return ":".join([*(part.partition(":")[0] for part in ns.split("|") if part), name])
