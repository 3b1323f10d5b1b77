"""A checkpoint in its stored form, and how that differs from its parent's. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import is_
from typing import Any

from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
)

from gitstate.integrations.langgraph import delta_previews, display
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.compat import is_snapshot
from gitstate.integrations.langgraph.history import CommitInfo
from gitstate.integrations.langgraph.lists import ListEncoder
from gitstate.integrations.langgraph.pending import Write
from gitstate.integrations.langgraph.thread import PLAIN_FIELDS


@dataclass
class StoredCheckpoint:
    """A checkpoint in its stored form, kept so that its child costs only the change."""

    info: CommitInfo
    values: dict[str, Any] = field(default_factory=dict)
    checkpoint: Mapping[str, Any] = field(default_factory=dict)
    snapshots: Sequence[str] = ()
    encoders: dict[str, ListEncoder] = field(default_factory=dict)
    loaded: dict[str, ListEncoder] = field(default_factory=dict)
    """Encoders for the lists that the last read returned, in case a run goes on from them."""

    def encoder_for(self, name: str, items: list[Any]) -> ListEncoder:
        if name in self.loaded and self.loaded[name].has_seen(items):
            return self.loaded[name]
        return self.encoders.get(name) or ListEncoder()


def encode_checkpoint(
    info: CommitInfo,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
    parent: StoredCheckpoint,
    codec: Codec,
) -> StoredCheckpoint:
    values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
    old_versions = parent.checkpoint.get("channel_versions", {})
    snapshots = [name for name, value in values.items() if is_snapshot(name, value)]
    rest = {
        name: copy_dicts(value) if name in PLAIN_FIELDS else codec.encode(value)
        for name, value in checkpoint.items()
        if name != "channel_values"
    }
    saved = StoredCheckpoint(info, {}, rest, snapshots)
    for name, value in values.items():
        value = value[0] if name in snapshots else value
        if type(value) is list:
            saved.encoders[name] = parent.encoder_for(name, value)
        is_stored = name in parent.values and name not in parent.info.replays
        is_same = name not in new_versions and versions.get(name, 0) == old_versions.get(name)
        if is_stored and is_same:
            saved.values[name] = parent.values[name]
        elif type(value) is list:
            saved.values[name] = saved.encoders[name].encode(value, codec)
        else:
            saved.values[name] = codec.encode(value)
    if metadata.get("source") == "fork":
        # LangGraph 1.2.0 leaves an unchanged snapshot out of a fork, since its own savers find
        # values by version. Replaying instead would apply the writes of the line left behind.
        for name in parent.snapshots:
            if name not in values and versions.get(name) == old_versions.get(name):
                saved.values[name] = parent.values[name]
                snapshots.append(name)
    known = {*metadata.get("counters_since_delta_snapshot", ()), *parent.info.replays}
    known.update(parent.snapshots)
    info.replays = sorted(name for name in known if name in versions and name not in saved.values)
    saved.encoders |= {k: parent.encoders[k] for k in info.replays if k in parent.encoders}
    return saved


def copy_dicts(value: Any) -> Any:
    """Copies nested dicts, which LangGraph goes on changing after it has handed them over."""
    return (
        {key: copy_dicts(item) for key, item in value.items()} if isinstance(value, dict) else value
    )


def add_previews(saved: StoredCheckpoint, parent: StoredCheckpoint, writes: list[Write]) -> None:
    for name in saved.info.replays:
        updates = [write.value for write in writes if write.channel == name]
        saved.values[name] = delta_previews.updated_preview(name, parent.values.get(name), updates)


def step_of(saved: StoredCheckpoint, parent: StoredCheckpoint, metadata: CheckpointMetadata) -> str:
    seen, seen_before = (each.checkpoint.get("versions_seen", {}) for each in (saved, parent))
    nodes = display.nodes_that_ran(seen, seen_before, saved.snapshots)
    nodes += display.nodes_sent_to(parent.values.get(display.SENDS))
    return display.checkpoint_step(saved.info.ns, metadata.get("source"), nodes)


def time_of(checkpoint: Checkpoint) -> datetime | None:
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
