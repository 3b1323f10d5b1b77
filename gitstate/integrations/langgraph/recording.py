"""Writing one thread: a commit for each checkpoint, and for each interrupt or error."""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from gitstate import Agent, ConflictError, NotFoundError, Record
from gitstate import Checkpoint as Commit
from gitstate.integrations._workdirs import WithFolder
from gitstate.integrations.langgraph import display, edits, stops, usage
from gitstate.integrations.langgraph.backlog import Backlog
from gitstate.integrations.langgraph.capturing import Capture, Capturer, copy_dicts
from gitstate.integrations.langgraph.codec import Codec, is_opaque
from gitstate.integrations.langgraph.history import (
    CHECKPOINT,
    INPUT,
    LINK,
    NEEDS,
    ROOT,
    UNSAVED,
    WAITING,
    WRITES,
    CommitInfo,
    History,
)
from gitstate.integrations.langgraph.pending import Key, Write, deduplicated
from gitstate.integrations.langgraph.stored_checkpoint import (
    StoredCheckpoint,
    add_previews,
    change_from,
    completed,
    newly_metered,
    nodes_of,
    time_of,
)
from gitstate.integrations.langgraph.thread import Thread

_MAX_WRITE_ATTEMPTS = 5

_logger = logging.getLogger("gitstate")


class Recorder(Thread):
    """A `Thread` that also writes. It caches the last checkpoint of each namespace.

    Call `put`, `add_writes` and `link` inside `writing`.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.capturer, self.backlog = Capturer(), Backlog()
        self._with_folder = WithFolder(agent)
        self._last: dict[str, StoredCheckpoint] = {}

    def refresh(self) -> None:
        known = self.history
        super().refresh()
        if self.history is not known:
            self._last = {}  # A purge changes what a checkpoint holds, and keeps its number.

    def adopt_edits(self, codec: Codec) -> None:
        """Saves the latest checkpoint again with the values that a repair, edit or save has left.

        It keeps its id, so its interrupts, finished tasks and subgraphs still belong to it.
        """
        if self.history.below_edits():
            with self.writing():
                self._retrying(lambda: self._adopt_edits(codec))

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
        self.capturer.note_loaded(ns, found.checkpoint["channel_values"], saved.values)
        self._last[ns] = saved
        return found

    def put(
        self, parent: Key, capture: Capture, reported: list[Write], codec: Codec, folder: str | None
    ) -> None:
        """`reported` are writes from the parent's tasks that are not saved yet."""
        key = parent[0], capture.fields["id"]
        self._retrying(lambda: self._put(parent, capture, reported, codec, folder))
        self._retrying(lambda: self._commit_if_stopped(key, codec, folder))

    def add_writes(
        self,
        writes: list[Write],
        codec: Codec,
        folder: str | None = None,
        *,
        keeps_date: bool = False,
    ) -> None:
        """With `keeps_date`, an interrupt or an error is dated like the commit before it."""
        if not writes:
            return
        self.refresh()  # Unlike a commit, the side log does not check the head.
        self.require_saved_by_graph()
        self.pending.add(writes, self.head_number, self.highest_number() if folder else None)
        time = self.history.tip.time if keeps_date and self.history.tip else None
        self._retrying(lambda: self._commit_if_stopped(writes[0].key, codec, folder, time))

    def link(self, tips: list[int], *, empty: bool = False) -> None:
        """Commits a link to these branch tips, so that `History` still finds them.

        With `empty`, that commit has an empty state.
        """
        info = CommitInfo(LINK, left=tips)
        state: dict[str, Any] = {"memory": {}} if empty else {}
        declared = {} if empty else self._declared_stops()
        self._commit(info, [], partial(self.agent.save, "__delete__", **state), declared=declared)

    def _retrying(self, write: Callable[[], None]) -> None:
        """Tries again after a restore or a prune, which don't wait for the side log's lock."""
        for _ in range(_MAX_WRITE_ATTEMPTS - 1):
            try:
                return write()
            except (ConflictError, NotFoundError):
                self.forget()
                self.refresh()
        return write()

    def _adopt_edits(self, codec: Codec) -> None:
        last = self.history.below_edits()
        if not last or not (edited := next(self.history.newest(ROOT), None)):
            return
        before, extra = self.stored_values(edited)
        number, given = self.head_number, self.stored(("memory",), self.head_number)
        step = self.agent.checkpoint(number).step
        step = step if step in ("repair", UNSAVED) else "edit"
        deltas = [*edited.replays, *extra["snapshots"]]
        try:
            changed = edits.changed_channels(given, before, deltas, f"{step}-{number}", codec)
        except edits.Unusable as problem:
            raise ConflictError(
                f"Checkpoint @{number} of {self.agent.name!r} was not saved by a graph, and "
                f"{problem}. Correct it, or go back to @{last.number} with `gitstate restore` "
                "and make the change with `graph.update_state`."
            ) from None
        memory = {name: before.get(name) for name in given} | changed
        snapshots = [*extra["snapshots"], *(name for name in edited.replays if name in changed)]
        extra["snapshots"] = [name for name in snapshots if memory[name] is not None]
        # LangGraph leaves a channel with no version out of its checkpoints.
        versions = extra["checkpoint"]["channel_versions"]
        newest = max(versions.values(), default=f"{1:032}")
        versions |= {name: newest for name in changed if name not in versions}
        # A reader looks for a checkpoint's writes no further back than its newest commit.
        writes = deduplicated(self.committed_writes(self.history, edited.key))
        extra["writes"] = [write._asdict() for write in writes]
        replays = [name for name in edited.replays if name not in changed]
        info = replace(edited, replays=replays, carries=[list(edited.key)], left=[])
        save = partial(self.agent.save, f"__{step}__", memory, extra=extra)
        declared = stops.declared_in(self.agent.checkpoint(last.number).meta)
        self._commit(info, [edited.number, last.number], save, after=last, declared=declared)

    def _put(
        self, after: Key, capture: Capture, reported: list[Write], codec: Codec, folder: str | None
    ) -> None:
        self.require_saved_by_graph()
        ns, parent_id = after
        checkpoint, metadata = capture.fields, capture.metadata
        info = CommitInfo(CHECKPOINT, ns, checkpoint["id"], parent_id)
        info.run = str(metadata.get("run_id") or "")
        info.within = (metadata.get("parents") or {}).get(ROOT, "") if ns != ROOT else ""
        history, parent = self._parent(info)
        saved = completed(info, capture, parent, codec)
        is_unaware = history is not self.history and after not in self._loaded_undone
        if is_unaware and metadata.get("source") == "loop":
            # A restore came in the middle of the run, which has gone on with what that undid.
            keys = [key for key in self.pending.checkpoints() if key == after or key[1] >= info.id]
            self.pending.redo(keys, self.head_number, {write.task for write in reported})

        taken = self._keys_to_take(info)
        writes = [write for key in taken for write in self.pending.of(key, self.head_number)]
        writes += reported
        # Another run on this thread may have taken them before their checkpoint was saved.
        writes += self.committed_writes(self.history, info.key)
        carried = dict.fromkeys(write.key for write in writes)
        info.carries = [list(key) for key in carried if key != (ns, parent_id)]

        needs = []
        if info.replays and parent.info.number:
            needs = [parent.info.number, *history.write_holders(parent.info.key)]
        if info.replays and ns == ROOT:
            add_previews(saved, parent, deduplicated([*self.writes(history, after), *reported]))

        memory = {k: v for k, v in saved.values.items() if ns == ROOT and display.is_state(k)}
        extra = {
            "checkpoint": saved.checkpoint,
            "metadata": capture.stored_metadata,
            "channels": {k: v for k, v in saved.values.items() if k not in memory},
            "snapshots": saved.snapshots,
            "writes": [write._asdict() for write in writes],
        }
        source, nodes = metadata.get("source"), nodes_of(saved, parent)
        step = display.checkpoint_step(ns, source, nodes)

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
        starts_fork = source == "fork" or bool(info.left and source != "loop")
        agent = self._with_folder(None if starts_fork else folder)
        if folder and info.left:
            self._warn_of_folder(parent.info.number, folder)
        declared: dict[str, Any] = {} if ns == ROOT else stops.as_meta(self._stops_beside(info))
        spent = newly_metered(saved, parent, writes)
        if spent and source == "loop" and nodes != ["__start__"]:  # Input was paid for elsewhere.
            declared |= usage.as_meta(usage.without(spent, self._metered_inside(parent.info)))
        if ns == ROOT and source == "input":
            declared[INPUT] = True
        if ns == ROOT and parent.info.number and history.write_holders(parent.info.key):
            declared[WAITING] = ""
        self._commit(info, needs, save, declared=declared)
        self.pending.remove(taken)
        if ns == ROOT:
            # A subgraph may have run ahead of the checkpoint that starts it, and goes on.
            self._last = {
                k: last
                for k, last in self._last.items()
                if last.info.is_stateful_subgraph or last.info.within >= info.id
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
        found = self.locate((info.ns, info.parent)) if info.parent else None
        if found is None:
            return self.history, StoredCheckpoint(CommitInfo(CHECKPOINT))
        return found[0], self._stored_checkpoint(found[1])

    def _stored_checkpoint(self, info: CommitInfo) -> StoredCheckpoint:
        last = self._last.get(info.ns)
        if last and last.info == info:
            return last
        values, extra = self.stored_values(info)
        return StoredCheckpoint(info, values, extra["checkpoint"], extra["snapshots"])

    def _keys_to_take(self, info: CommitInfo) -> list[Key]:
        """The checkpoints whose steps this one ends. Their pending writes go into its commit."""
        return [
            (ns, id)
            for ns, id in self.pending.checkpoints()
            if (ns, id) == (info.ns, info.parent) or (info.ns in (ns, ROOT) and id < info.id)
        ]

    def _metered_inside(self, parent: CommitInfo) -> list[Record]:
        """The messages that a step's subgraphs have counted. They may hand them to the graph."""
        found = []
        for info in self.history.subgraphs_of(parent):
            saved = self._stored_checkpoint(info)
            found += saved.metered
            found += [each for value in saved.values.values() for each in usage.metered(value)]
        return found

    def _commit_if_stopped(
        self, key: Key, codec: Codec, folder: str | None, time: datetime | None = None
    ) -> None:
        """Commits an interrupt or an error at once, since no checkpoint may ever follow it."""
        writes = self.pending.of(key, self.head_number)
        new = [write for write in writes if write.channel in (INTERRUPT, ERROR)]
        if not (writes and (new or self._declared_stops()) and (stopped := self.history.find(key))):
            return
        still_open = self._open_stops(key)
        beside = [] if stopped.ns == ROOT else self._stops_beside(stopped)
        declared = stops.as_meta([*beside, *still_open])
        # A task that finishes while another stays stopped changes why the run has stopped.
        if not (new or (still_open and declared != self._declared_stops())):
            return
        self.require_saved_by_graph()
        stop = (new or still_open)[-1]
        saved = self._stored_checkpoint(stopped)
        sends = saved.values.get(display.SENDS)
        sent_to = display.nodes_sent_to(codec.decode(sends) if is_opaque(sends) else sends)
        step = display.stop_step(stop, display.node_of(stop, saved.values, sent_to))
        if self.history.write_holders(key):
            declared.setdefault(WAITING, "")
        extra = {"writes": [write._asdict() for write in deduplicated(writes)]}
        save = partial(self._with_folder(folder).save, step, extra=extra, time=time)
        self._commit(CommitInfo(WRITES, *key, run=stopped.run), [], save, declared=declared)
        self.pending.remove([key])

    def _open_stops(self, key: Key) -> list[Write]:
        self.history.find(key)
        committed = self.committed_reports(self.history, key)
        return stops.still_open([*committed, *self.pending.reports(key, self.head_number)])

    def _stops_beside(self, subgraph: CommitInfo) -> list[Write]:
        """The stops of the graph's other tasks, which stand while this subgraph runs."""
        if not self._declared_stops():
            return []
        node, _, task = subgraph.ns.partition("|")[0].partition(":")
        return [
            stop
            for stop in self._open_stops((ROOT, subgraph.within))
            if (stop.task != task if task else display.node_of(stop, (), []) != node)
        ]

    def _declared_stops(self) -> dict[str, str]:
        return stops.declared_in(self.history.tip.meta) if self.history.tip else {}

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
