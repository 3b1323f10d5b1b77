"""Takes a private copy of what LangGraph hands over, which it goes on changing. No I/O."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
)

from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.compat import is_snapshot, is_transcript
from gitstate.integrations.langgraph.history import ROOT
from gitstate.integrations.langgraph.lists import ListEncoder
from gitstate.integrations.langgraph.pending import Key, Write
from gitstate.integrations.langgraph.thread import PLAIN_FIELDS


@dataclass
class Capture:
    """A checkpoint in its stored form, as far as that can be known without its parent."""

    fields: dict[str, Any]
    values: dict[str, Any]
    unchanged: set[str]
    """The values that are not encoded, since the parent should have them."""
    snapshots: list[str]
    continued: dict[str, int]
    """For each `TranscriptChannel`, how many of the parent's messages come before its value."""
    metadata: CheckpointMetadata
    stored_metadata: Any


class Capturer:
    """Remembers one thread's last lists, so that a capture serializes only their new items."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._encoders: dict[str, dict[str, ListEncoder]] = {}
        self._loaded: dict[str, dict[str, ListEncoder]] = {}

    def note_loaded(self, ns: str, values: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
        """Learns the lists that a read returns, in case a run goes on from them."""
        loaded = {
            name: ListEncoder.knowing(value, stored[name])
            for name, value in values.items()
            if type(value) is list and type(stored[name]) is list
        }
        with self._mutex:
            self._loaded[ns] = loaded

    def capture(
        self,
        ns: str,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        codec: Codec,
    ) -> Capture:
        given = checkpoint["channel_values"]
        added = {name: value for name, value in given.items() if is_transcript(value, "Write")}
        continued = {name: write.base for name, write in added.items()}
        given = given | {name: [e.value for e in write.entries] for name, write in added.items()}
        snapshots = [name for name, value in given.items() if is_snapshot(name, value)]
        # The quick copies come first, since the graph may be running on another thread.
        values = {k: _shallow_copy(v[0] if k in snapshots else v) for k, v in given.items()}
        unchanged = (values.keys() & checkpoint["channel_versions"]) - new_versions.keys()
        with self._mutex:
            encoders, loaded = self._encoders.setdefault(ns, {}), self._loaded.pop(ns, {})
            for name, value in values.items():
                if type(value) is list and name in loaded and loaded[name].has_seen(value):
                    encoders[name] = loaded[name]
                if name in unchanged:
                    continue
                if type(value) is list:
                    encoders[name] = encoders.get(name) or ListEncoder()
                    values[name] = encoders[name].encode(value, codec)
                else:
                    values[name] = codec.encode(value)
            if ns == ROOT:  # A namespace with a task's id in it ends with that task.
                for known in self._encoders, self._loaded:
                    for ended in [each for each in known if ":" in each]:
                        del known[ended]
        fields = {
            name: copy_dicts(value) if name in PLAIN_FIELDS else codec.encode(value)
            for name, value in checkpoint.items()
            if name != "channel_values"
        }
        metadata, stored_metadata = copy_dicts(metadata), codec.encode(metadata)
        return Capture(fields, values, unchanged, snapshots, continued, metadata, stored_metadata)


def capture_writes(
    key: Key, writes: Sequence[tuple[str, Any]], task: str, path: str, codec: Codec
) -> list[Write]:
    return [
        Write(*key, task, path, WRITES_IDX_MAP.get(name, index), name, codec.encode(value))
        for index, (name, value) in enumerate(writes)
    ]


def copy_dicts(value: Any) -> Any:
    """Copies nested dicts, and nothing else."""
    return (
        {key: copy_dicts(item) for key, item in value.items()} if isinstance(value, dict) else value
    )


def _shallow_copy(value: Any) -> Any:
    return value.copy() if type(value) in (list, dict, set) else value
