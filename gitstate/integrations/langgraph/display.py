"""What people see of a checkpoint: its step name, and which channels are its memory."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gitstate import Record
from gitstate.integrations.langgraph.pending import Write

SENDS = "__pregel_tasks"

_ROUTING_PREFIXES = ("__", "branch:", "join:", "start:")
_STATE_CHANNELS = ("__root__", "__previous__")
_PULL_PATH = "~__pregel_pull, "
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


def nodes_sent_to(stored_sends: Any) -> list[str]:
    nodes = []
    for send in stored_sends if type(stored_sends) is list else ():
        match send:
            case Record(fields={"data": [_, "Send", [str(node), *_]]}):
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


def stop_step(stop: Write) -> str:
    node = stop.path.removeprefix(_PULL_PATH) + ":" if stop.path.startswith(_PULL_PATH) else ""
    return _within(stop.ns, node + stop.channel)


def _within(ns: str, name: str) -> str:
    return ":".join([*(part.partition(":")[0] for part in ns.split("|") if part), name])
