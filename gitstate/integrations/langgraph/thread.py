"""Reading one thread: its checkpoints, their writes, and what a `DeltaChannel` replays."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from gitstate import (
    Agent,
    CheckpointNotFoundError,
    ConflictError,
    NotFoundError,
    PrunedError,
    SideLog,
    State,
)
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.compat import as_snapshot
from gitstate.integrations.langgraph.history import (
    CHECKPOINT,
    FOREIGN,
    ROOT,
    UNSAVED,
    CommitInfo,
    History,
)
from gitstate.integrations.langgraph.pending import Key, Pending, Write, deduplicated

if TYPE_CHECKING:  # New in LangGraph 1.2.
    from langgraph.checkpoint.base import DeltaChannelHistory

T = TypeVar("T")

PLAIN_FIELDS = ("v", "id", "ts", "channel_versions", "versions_seen", "updated_channels")
"""The fields of a checkpoint that are stored without the serializer: the saver reads them too."""

_MAX_READ_ATTEMPTS = 5


def config_of(thread: str, ns: str, checkpoint: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint}}


class Thread:
    """What this process knows of a thread. Use it only inside `reading` or `writing`."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._mutex = threading.RLock()
        self.history = History(agent, None)
        self._loaded_undone: set[Key] = set()
        """The checkpoints that were read after a restore undid them, so without their writes."""

    # These two wait for their first use, since an event loop may be making this object.
    @cached_property
    def _log(self) -> SideLog:
        return self.agent.side_log("langgraph")

    @cached_property
    def pending(self) -> Pending:
        return Pending(self._log)

    @property
    def head_number(self) -> int:
        return self.history.head.number if self.history.head else 0

    def reading(self, read: Callable[[], T]) -> T:
        """Runs `read` on the present state, and again if a prune got in its way."""
        with self._mutex:
            for _ in range(_MAX_READ_ATTEMPTS - 1):
                self.refresh()
                try:
                    return read()
                except NotFoundError:
                    self.forget()
            self.refresh()
            return read()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._mutex, self._log.locked():
            self.refresh()
            yield

    def refresh(self) -> None:
        # In this order, writes that another process moves into a commit are seen at least once.
        self.pending.refresh()
        self.history = self.history.caught_up()
        self.pending.undone_edits = 0
        if self.pending.rests_on_files and (highest := self.highest_number()) > self.head_number:
            is_unsaved = self.agent.checkpoint(highest).step == UNSAVED
            self.pending.undone_edits = highest if is_unsaved else 0

    def highest_number(self) -> int:
        if not (self.history.head and self._was_restored()):
            return self.head_number
        return next(iter(self.agent.log(all=True))).number

    def greatest_id(self) -> str:
        """Of all its checkpoints, even those that a restore has undone."""
        commits = self.agent.log(all=True) if self.agent.head else ()
        return max((CommitInfo.read(commit).id for commit in commits), default="")

    def forget(self) -> None:
        self.history = History(self.agent, None)

    def require_saved_by_graph(self) -> None:
        head = self.history.head
        if head and head.kind == FOREIGN:
            self.require_a_thread()
            raise ConflictError(
                f"Someone saved @{head.number} to thread {self.agent.name!r} while the graph was "
                "running, so its last step was not saved. Run the graph again: it goes on from "
                "that change."
            )

    def require_a_thread(self) -> None:
        """Refuses an agent that no graph wrote, so that a delete can't remove one by mistake."""
        head = self.history.head
        if head and head.kind == FOREIGN and next(self.history.newest(ROOT), None) is None:
            raise ConflictError(
                f"Checkpoint @{head.number} of {self.agent.name!r} was not saved by a graph, so "
                "the graph can't continue from it. Use another thread_id."
            )

    def latest(self, ns: str) -> CommitInfo | None:
        self.require_saved_by_graph()
        head, found = self.history.head, self.history.newest(ns)
        for info in found:
            # A subgraph's checkpoints can be saved before the one that starts it. After a restore
            # to that one they belong to the future.
            if head and head.is_root and info.within >= head.id and self._was_restored():
                continue
            return info
        return None

    def locate(self, key: Key) -> tuple[History, CommitInfo] | None:
        """A checkpoint and a history that holds it, even if a restore has undone it."""
        if info := self.history.find(key):
            return self.history, info
        for commit in self.agent.log(all=True) if self.history.head else ():
            info = CommitInfo.read(commit)
            if info.kind == CHECKPOINT and info.key == key:
                history = History(self.agent, commit)
                history.find(key)
                return history, info
        return None

    def stored(self, path: tuple[str, ...], number: int) -> Any:
        return self.agent.get(path, number, plain=True, unknown=lambda record: record)

    def state(self, number: int) -> State:
        return self.agent.load(number, plain=True, unknown=lambda record: record)

    def stored_values(self, info: CommitInfo) -> tuple[dict[str, Any], dict[str, Any]]:
        """A checkpoint's channels, with the previews of its delta channels, and its `extra`."""
        extra = self.stored(("extra",), info.number)
        memory = self.stored(("memory",), info.number) if info.ns == ROOT else {}
        return {**memory, **extra["channels"]}, extra

    def committed_reports(self, history: History, key: Key) -> list[list[Write]]:
        """A checkpoint's writes in each commit that holds some, oldest first."""
        carried = (
            self.stored(("extra", "writes"), number) for number in history.write_holders(key)
        )
        batches = ([Write(**fields) for fields in batch] for batch in carried)
        return [[write for write in batch if write.key == key] for batch in batches]

    def committed_writes(self, history: History, key: Key) -> list[Write]:
        return [write for report in self.committed_reports(history, key) for write in report]

    def writes(self, history: History, key: Key) -> list[Write]:
        waiting = self.pending.of(key, self.head_number)
        return deduplicated([*self.committed_writes(history, key), *waiting])

    def metadata(self, info: CommitInfo, codec: Codec) -> CheckpointMetadata:
        stored = self.stored(("extra", "metadata"), info.number)
        return cast(CheckpointMetadata, codec.decode(stored))

    def load(self, history: History, info: CommitInfo, codec: Codec) -> CheckpointTuple:
        if history is self.history:
            self._loaded_undone.discard(info.key)
        else:
            self._loaded_undone.add(info.key)
        return self._as_tuple(history, info, *self.stored_values(info), codec)

    def _as_tuple(
        self,
        history: History,
        info: CommitInfo,
        stored: dict[str, Any],
        extra: dict[str, Any],
        codec: Codec,
    ) -> CheckpointTuple:
        values = {
            channel: _decoded(channel, value, extra, codec)
            for channel, value in stored.items()
            if channel not in info.replays
        }
        rest = {
            field: value if field in PLAIN_FIELDS else codec.decode(value)
            for field, value in extra["checkpoint"].items()
        }
        name = self.agent.name
        return CheckpointTuple(
            config_of(name, info.ns, info.id),
            cast(Checkpoint, {**rest, "channel_values": values}),
            codec.decode(extra["metadata"]),
            config_of(name, info.ns, info.parent) if info.parent else None,
            [(w.task, w.channel, codec.decode(w.value)) for w in self.writes(history, info.key)],
        )

    def replay(
        self, history: History, info: CommitInfo, channels: Sequence[str], codec: Codec
    ) -> dict[str, DeltaChannelHistory]:
        """Each channel's last full value before a checkpoint, and the writes since."""
        found: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        remaining = set(channels)
        while remaining and info.parent:
            parent = history.find((info.ns, info.parent))
            if parent is None:
                if lost := sorted(remaining.intersection(info.replays)):
                    raise PrunedError(
                        f"Channel {lost[0]!r} of thread {self.agent.name!r} can't be rebuilt: the "
                        f"checkpoint before @{info.number} is gone. Restore a checkpoint that "
                        "holds a snapshot of it, or bring the thread back from a copy."
                    )
                break
            info = parent
            for write in reversed(self.writes(history, info.key)):
                if write.channel in remaining:
                    value = codec.decode(write.value)
                    found[write.channel]["writes"].append((write.task, write.channel, value))
            if ending := remaining.difference(info.replays):
                stored, extra = self.stored_values(info)
                for channel in ending & stored.keys():
                    found[channel]["seed"] = _decoded(channel, stored[channel], extra, codec)
                unwritten = ending - extra["checkpoint"]["channel_versions"].keys()
                remaining -= unwritten | (ending & stored.keys())
        for channel_history in found.values():
            channel_history["writes"].reverse()
        return found

    def _was_restored(self) -> bool:
        try:
            self.agent.checkpoint(self.head_number + 1)
        except CheckpointNotFoundError as error:
            return isinstance(error, PrunedError)
        return True


def _decoded(channel: str, stored: Any, extra: dict[str, Any], codec: Codec) -> Any:
    value = codec.decode(stored)
    return as_snapshot(channel, value) if channel in extra["snapshots"] else value
