"""A checkpoint in its stored form, and how that differs from its parent's. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import is_
from typing import Any

from gitstate import ConflictError, Record
from gitstate.integrations.langgraph import delta_previews, display, usage
from gitstate.integrations.langgraph.capturing import Capture
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.history import ROOT, CommitInfo
from gitstate.integrations.langgraph.pending import Write


@dataclass
class StoredCheckpoint:
    """A checkpoint in its stored form, kept so that its child costs only the change."""

    info: CommitInfo
    values: dict[str, Any] = field(default_factory=dict)
    checkpoint: Mapping[str, Any] = field(default_factory=dict)
    snapshots: Sequence[str] = ()
    metered: list[Record] = field(default_factory=list)
    """The messages with a usage in a subgraph's delta channels, which have no previews."""


def completed(
    info: CommitInfo, capture: Capture, parent: StoredCheckpoint, codec: Codec
) -> StoredCheckpoint:
    """A capture, with the values that it shares with its parent."""
    metadata, versions = capture.metadata, capture.fields["channel_versions"]
    old_versions = parent.checkpoint.get("channel_versions", {})
    values, snapshots = capture.values.copy(), capture.snapshots.copy()
    saved = StoredCheckpoint(info, values, capture.fields, snapshots)
    for name in capture.unchanged:
        is_stored = name in parent.values and name not in parent.info.replays
        is_same = is_stored and versions[name] == old_versions.get(name)
        values[name] = parent.values[name] if is_same else codec.encode(values[name])
    for name, count in capture.continued.items():
        if count and values[name] is not (old := parent.values.get(name)):
            values[name] = _continued(name, old, count, values[name], codec)
    if metadata.get("source") == "fork":
        # LangGraph 1.2.0 leaves an unchanged snapshot out of a fork, since its own savers find
        # values by version. Replaying instead would apply the writes of the line left behind.
        for name in parent.snapshots:
            if name not in values and versions.get(name) == old_versions.get(name):
                values[name] = parent.values[name]
                snapshots.append(name)
    known = {*metadata.get("counters_since_delta_snapshot", ()), *parent.info.replays}
    known.update(parent.snapshots)
    info.replays = sorted(name for name in known if name in versions and name not in saved.values)
    return saved


def _continued(name: str, old: Any, count: int, new: Any, codec: Codec) -> Any:
    """A `TranscriptChannel` as a whole list. Given that back, it works like `add_messages`."""
    is_readable = type(old) is list and type(new) is list
    before = old if is_readable else codec.decode(old)
    if len(before or ()) < count:
        raise ConflictError(
            f"The checkpoint that held the earlier messages of {name!r} was removed during the "
            "run, so this step was not saved. Start the run again."
        )
    return before[:count] + new if is_readable else codec.encode(before[:count] + codec.decode(new))


def add_previews(saved: StoredCheckpoint, parent: StoredCheckpoint, writes: list[Write]) -> None:
    for name in saved.info.replays:
        updates = [write.value for write in writes if write.channel == name]
        saved.values[name] = delta_previews.updated_preview(name, parent.values.get(name), updates)


def nodes_of(saved: StoredCheckpoint, parent: StoredCheckpoint) -> list[str]:
    """The nodes of the step that led to it."""
    seen, seen_before = (each.checkpoint.get("versions_seen", {}) for each in (saved, parent))
    nodes = display.nodes_that_ran(seen, seen_before, saved.snapshots)
    return nodes + display.nodes_sent_to(parent.values.get(display.SENDS))


def newly_metered(
    saved: StoredCheckpoint, parent: StoredCheckpoint, writes: list[Write]
) -> list[Record]:
    """The messages with a usage that it has, and its parent had not."""
    unseen = () if saved.info.ns == ROOT else {*saved.info.replays, *parent.info.replays}
    written = [m for w in writes if w.channel in unseen for m in usage.metered(w.value)]
    found = usage.without(written, parent.metered) if written else []
    saved.metered = parent.metered + found
    for name, value in saved.values.items():
        if display.is_state(name) and name not in unseen:
            found += usage.added(parent.values.get(name), value)
    return found


def time_of(checkpoint: Mapping[str, Any]) -> datetime | None:
    try:
        return datetime.fromisoformat(checkpoint["ts"])
    except (KeyError, TypeError, ValueError):
        return None


def change_from(
    before: Mapping[str, Any], memory: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The lists to extend and the keys to set. None if a key was removed."""
    if any(display.is_state(name) and name not in memory for name in before):
        return None
    extended, replaced = {}, {}
    for name, value in memory.items():
        old = before.get(name)
        if name in before and value is old:
            continue
        are_lists = type(old) is list and type(value) is list
        if are_lists and old and len(old) <= len(value) and all(map(is_, old, value)):
            extended[name] = value[len(old) :]
        else:
            replaced[name] = value
    return extended, replaced
