"""Writing one thread: a commit for each checkpoint, and for each interrupt or error."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from gitstate import Agent, ConflictError, NotFoundError
from gitstate import Checkpoint as Commit
from gitstate.integrations._workdirs import WithFolder
from gitstate.integrations.langgraph import display, repairs
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.history import (
    CHECKPOINT,
    FOREIGN,
    INPUT,
    LINK,
    NEEDS,
    ROOT,
    WAITING,
    WRITES,
    CommitInfo,
    History,
)
from gitstate.integrations.langgraph.lists import ListEncoder
from gitstate.integrations.langgraph.pending import Key, Write, deduplicated
from gitstate.integrations.langgraph.stored_checkpoint import (
    StoredCheckpoint,
    add_previews,
    change_from,
    copy_dicts,
    encode_checkpoint,
    step_of,
    time_of,
)
from gitstate.integrations.langgraph.thread import Thread

_MAX_WRITE_ATTEMPTS = 5

_logger = logging.getLogger("gitstate")


class Recorder(Thread):
    """A `Thread` that also writes. It caches the last checkpoint of each namespace."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._with_folder = WithFolder(agent)
        self._last: dict[str, StoredCheckpoint] = {}

    def refresh(self) -> None:
        known = self.history
        super().refresh()
        if self.history is not known:
            self._last = {}  # A purge changes what a checkpoint holds, and keeps its number.

    def adopt_repair(self, codec: Codec) -> None:
        """Saves the latest checkpoint again with the values that a repair has left.

        It keeps its id, so its interrupts, finished tasks and subgraphs still belong to it.
        """
        if self._repaired():
            with self.writing():
                self._retrying(lambda: self._adopt_repair(codec))

    def load_latest(self, ns: str, codec: Codec) -> CheckpointTuple | None:
        """The newest checkpoint. Its values are cached, so that a run's first save is cheap."""
        info = self.latest(ns)
        if info is None:
            return None
        saved = self._last.get(ns)
        if saved and saved.info == info:
            extra = self.stored(("extra",), info.number)
        else:
            values, extra = self.stored_values(info)
            saved = StoredCheckpoint(
                info, values, copy_dicts(extra["checkpoint"]), extra["snapshots"]
            )
        found = self._as_tuple(self.history, info, saved.values, extra, codec)
        saved.loaded = {
            name: ListEncoder.knowing(value, saved.values[name])
            for name, value in found.checkpoint["channel_values"].items()
            if type(value) is list and type(saved.values[name]) is list
        }
        self._last[ns] = saved
        return found

    def put(
        self,
        ns: str,
        parent: str,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        codec: Codec,
        folder: str | None,
    ) -> None:
        with self.writing():
            self._retrying(
                lambda: self._put(ns, parent, checkpoint, metadata, new_versions, codec, folder)
            )
            self._retrying(lambda: self._commit_if_stopped((ns, checkpoint["id"]), folder))

    def put_writes(
        self,
        key: Key,
        writes: Sequence[tuple[str, Any]],
        task: str,
        path: str,
        codec: Codec,
        folder: str | None,
    ) -> None:
        self.add_writes(
            [
                Write(*key, task, path, WRITES_IDX_MAP.get(name, index), name, codec.encode(value))
                for index, (name, value) in enumerate(writes)
            ],
            folder,
        )

    def add_writes(self, writes: list[Write], folder: str | None = None) -> None:
        if not writes:
            return
        with self.writing():
            self.require_saved_by_graph()
            self.pending.add(writes, self.head_number, self.highest_number() if folder else None)
            self._retrying(lambda: self._commit_if_stopped(writes[0].key, folder))

    def link(self, tips: list[int], *, empty: bool = False) -> None:
        """Commits a link to these branch tips, so that `History` still finds them.

        With `empty`, that commit has an empty state.
        """
        info = CommitInfo(LINK, left=tips)
        state: dict[str, Any] = {"memory": {}} if empty else {}
        self._commit(info, [], partial(self.agent.save, "__delete__", **state))

    def _retrying(self, write: Callable[[], None]) -> None:
        """Tries again after a restore or a prune, which don't wait for the side log's lock."""
        for _ in range(_MAX_WRITE_ATTEMPTS - 1):
            try:
                return write()
            except (ConflictError, NotFoundError):
                self.forget()
                self.refresh()
        return write()

    def _repaired(self) -> CommitInfo | None:
        """The graph's last commit, if there are repairs after it and nothing else."""
        tip = self.history.tip
        if not (tip and repairs.is_repair(tip)):
            return None
        last = repairs.below_repairs(self.agent.log(tip))
        return last if last and last.kind != FOREIGN else None

    def _adopt_repair(self, codec: Codec) -> None:
        last = self._repaired()
        if not last or not (damaged := next(self.history.newest(ROOT), None)):
            return
        before, extra = self.stored_values(damaged)
        memory = self.stored(("memory",), self.head_number)
        if type(memory) is not dict or not memory.keys() <= before.keys():
            return  # Someone's own save, which only has a repair's name.
        repaired = [name for name, value in memory.items() if value != before.get(name)]
        for name in repaired:
            memory[name] = repairs.with_classes(
                memory[name], before.get(name), self.head_number, codec
            )
        extra["snapshots"] += [name for name in repaired if name in damaged.replays]
        # A reader looks for a checkpoint's writes no further back than its newest commit.
        writes = deduplicated(self.committed_writes(self.history, damaged.key))
        extra["writes"] = [write._asdict() for write in writes]
        replays = [name for name in damaged.replays if name not in repaired]
        info = replace(damaged, replays=replays, carries=[list(damaged.key)], left=[])
        step = f"__{self.agent.checkpoint(self.head_number).step}__"
        save = partial(self.agent.save, step, memory, extra=extra)
        self._commit(info, [damaged.number, last.number], save, after=last)

    def _put(
        self,
        ns: str,
        parent_id: str,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        codec: Codec,
        folder: str | None,
    ) -> None:
        self.require_saved_by_graph()
        info = CommitInfo(CHECKPOINT, ns, checkpoint["id"], parent_id)
        info.run = str(metadata.get("run_id") or "")
        info.within = (metadata.get("parents") or {}).get(ROOT, "") if ns != ROOT else ""
        history, parent = self._parent(info)
        saved = encode_checkpoint(info, checkpoint, metadata, new_versions, parent, codec)

        taken = self._keys_to_take(info)
        writes = [write for key in taken for write in self.pending.of(key, self.head_number)]
        # Another run on this thread may have taken them before their checkpoint was saved.
        writes += self.committed_writes(self.history, info.key)
        keys = dict.fromkeys(write.key for write in writes)
        info.carries = [list(key) for key in keys if key != (ns, parent_id)]

        needs = []
        if info.replays and parent.info.number:
            needs = [parent.info.number, *history.write_holders(parent.info.key)]
        if info.replays and ns == ROOT:
            add_previews(saved, parent, self.writes(history, (ns, parent_id)))

        memory = {k: v for k, v in saved.values.items() if ns == ROOT and display.is_state(k)}
        extra = {
            "checkpoint": saved.checkpoint,
            "metadata": codec.encode(metadata),
            "channels": {k: v for k, v in saved.values.items() if k not in memory},
            "snapshots": saved.snapshots,
            "writes": [write._asdict() for write in writes],
        }
        step = step_of(saved, parent, metadata)

        def save(**given: Any) -> Commit:
            given |= {"extra": extra, "time": time_of(checkpoint)}
            if ns != ROOT:
                return agent.save(step, **given)
            if info.left:
                return agent.save(step, memory, parent=parent.info.number, **given)
            is_next = 0 < parent.info.number == self.head_number
            if is_next and (change := change_from(parent.values, memory)):
                return agent.append(step, change[0], set=change[1], **given)
            return agent.save(step, memory, **given)

        if ns == ROOT and parent.info.number:
            latest = next(self.history.newest(ROOT), None)
            if not latest or latest.number != parent.info.number:
                info.left = [self.head_number]
        # The start of a fork has the state of its parent, and so the files that go with that.
        source = metadata.get("source")
        starts_fork = source == "fork" or bool(info.left and source != "loop")
        agent = self._with_folder(None if starts_fork else folder)
        if folder and info.left:
            self._warn_of_folder(parent.info.number, folder)
        declared: dict[str, Any] = {}
        if ns == ROOT and metadata.get("source") == "input":
            declared[INPUT] = True
        if ns == ROOT and parent.info.number and history.write_holders(parent.info.key):
            declared[WAITING] = ""
        self._commit(info, needs, save, declared=declared)
        self.pending.remove(taken)
        if ns == ROOT:
            self._last = {
                k: last for k, last in self._last.items() if last.info.is_stateful_subgraph
            }
        self._last[ns] = saved

    def _warn_of_folder(self, start: int, folder: str) -> None:
        """The saver can't put it back: LangGraph may have started the next node already."""
        then, now = (self.state(number).files.tree for number in (start, self.head_number))
        if then and then != now:
            _logger.warning(
                "Thread %r goes on from @%d, but %s still has the files of a later step. To go "
                "back with the files, use `gitstate restore` with --workdir.",
                self.agent.name,
                start,
                folder,
            )

    def _parent(self, info: CommitInfo) -> tuple[History, StoredCheckpoint]:
        last = self._last.pop(info.ns, None)
        found = self.locate((info.ns, info.parent)) if info.parent else None
        if found is None:
            return self.history, StoredCheckpoint(CommitInfo(CHECKPOINT))
        history, parent = found
        if last and last.info == parent:
            return history, last
        values, extra = self.stored_values(parent)
        return history, StoredCheckpoint(parent, values, extra["checkpoint"], extra["snapshots"])

    def _keys_to_take(self, info: CommitInfo) -> list[Key]:
        """The checkpoints whose steps this one ends. Their pending writes go into its commit."""
        return [
            (ns, id)
            for ns, id in self.pending.checkpoints()
            if (ns, id) == (info.ns, info.parent) or (info.ns in (ns, ROOT) and id < info.id)
        ]

    def _commit_if_stopped(self, key: Key, folder: str | None) -> None:
        """Commits an interrupt or an error at once, since no checkpoint may ever follow it."""
        writes = self.pending.of(key, self.head_number)
        stops = [write for write in writes if write.channel in (INTERRUPT, ERROR)]
        if not stops or not (stopped := self.history.find(key)):
            return
        info = CommitInfo(WRITES, *key, run=stopped.run)
        extra = {"writes": [write._asdict() for write in deduplicated(writes)]}
        step = display.stop_step(stops[-1])
        is_paused = any(stop.channel == INTERRUPT for stop in stops)
        declared = {WAITING: "an answer"} if is_paused else {}
        save = partial(self._with_folder(folder).save, step, extra=extra)
        self._commit(info, [], save, declared=declared)
        self.pending.remove([key])

    def _commit(
        self,
        info: CommitInfo,
        needs: list[int],
        save: Callable[..., Commit],
        after: CommitInfo | None = None,
        declared: dict[str, Any] | None = None,
    ) -> None:
        """Saves, and lists in `meta` the commits that a prune must keep with this one."""
        if head := after or self.history.head:
            info.lasting = head.lasting | (
                {head.ns: head.number} if head.is_stateful_subgraph else {}
            )
            info.ahead = max(head.ahead, info.within)
            if info.is_root and info.ahead < info.id:
                info.ahead = ""
            if info.ahead or not info.is_root:
                needs = [*needs, head.number]
        else:
            info.ahead = info.within
        meta = info.as_meta() | (declared or {})
        if needs := sorted({*needs, *info.lasting.values()}):
            meta[NEEDS] = needs
        self.pending.drop_undone(self.head_number)
        commit = save(meta=meta, expect=self.history.tip or 0)
        info.number = commit.number
        if info.left:
            self.history = History(self.agent, commit)
        else:
            self.history.add(commit, info)
