"""Pruning and deleting by run, neither of which may cut what a `DeltaChannel` replays."""

import logging
from collections.abc import Collection

from gitstate import Checkpoint
from gitstate.integrations.langgraph.history import CHECKPOINT, FOREIGN, CommitInfo, History
from gitstate.integrations.langgraph.recording import Recorder
from gitstate.integrations.langgraph.repairs import below_repairs, is_repair
from gitstate.integrations.langgraph.values import Codec

_logger = logging.getLogger("gitstate")


def keep_latest(thread: Recorder, codec: Codec) -> None:
    thread.reading(lambda: thread.adopt_repair(codec))
    with thread.writing():
        thread.require_ours()
        history = thread.history
        namespaces = {entry.ns for entry in history.checkpoints()}
        latest = [entry for ns in namespaces if (entry := thread.latest(ns))]
        kept = _with_replayed(history, latest) | {thread.head_number}
        kept.update(number for entry in latest for number in history.carriers(entry.key))
        _drop(thread, {commit.number for commit in thread.agent.log(all=True)} - kept)


def delete_runs(thread: Recorder, runs: Collection[str]) -> None:
    def run_of(commit: Checkpoint) -> str:
        # A repair holds the state of the run that it mended.
        entry = (
            below_repairs(thread.agent.log(commit))
            if is_repair(commit)
            else CommitInfo.read(commit)
        )
        return entry.run if entry else ""

    def of_runs() -> set[int]:
        return {commit.number for commit in thread.agent.log(all=True) if run_of(commit) in runs}

    if not of_runs():
        return
    with thread.writing():
        doomed, history = of_runs(), thread.history
        others = [entry for entry in history.checkpoints() if entry.number not in doomed]
        if held := doomed & _with_replayed(history, others):
            _logger.warning(
                "%d checkpoints of the deleted runs stay in thread %r: a later run's DeltaChannel "
                "is rebuilt from them. Prune the thread after its next snapshot.",
                len(held),
                thread.agent.name,
            )
        _return_late_writes(thread, doomed - held)
        _drop(thread, doomed - held)


def _return_late_writes(thread: Recorder, doomed: set[int]) -> None:
    """A run's last writes may be reported after its last checkpoint, and go into the next run's."""
    history = thread.history
    entries = history.checkpoints()
    children = {(e.ns, e.parent): e.number for e in entries if e.number not in doomed}
    for entry in entries:
        if entry.number in doomed:
            children.pop((entry.ns, entry.parent), None)  # Those writes may be a doomed run's own.
    for key, child in children.items():
        if doomed.intersection(history.carriers(key)) and (writes := thread.writes(history, key)):
            thread.pending.add(writes, child)


def _with_replayed(history: History, entries: list[CommitInfo]) -> set[int]:
    """These checkpoints, and the commits that their delta channels are rebuilt from."""
    kept = {entry.number for entry in entries}
    visited = set()
    for entry in entries:
        channels = frozenset(entry.replays)
        while channels and (parent := history.find((entry.ns, entry.parent))):
            if (entry.number, channels) in visited:
                break
            visited.add((entry.number, channels))
            kept.update((parent.number, *history.carriers(parent.key)))
            entry, channels = parent, channels.intersection(parent.replays)
    return kept


def _drop(thread: Recorder, doomed: set[int]) -> None:
    if not doomed:
        return
    agent, entries = thread.agent, thread.history.entries()
    left = [entry for entry in entries if entry.number not in doomed]
    if thread.head_number in doomed:  # A prune always keeps the head.
        if left:
            agent.restore(left[0].number)
        elif all(commit.number in doomed for commit in agent.log(all=True)):
            agent.store.delete(agent.name)
            return
        else:
            thread.link([], empty=True)
    gone = {e.key for e in entries if e.kind == CHECKPOINT} - {entry.key for entry in left}
    thread.pending.remove(gone)
    agent.prune(drop=doomed, force=True)

    # The commit that tied a fork to the line that it left may be among those dropped.
    thread.forget()
    thread.refresh()
    cut_off = {entry.number for entry in left if entry.kind != FOREIGN}
    cut_off -= {entry.number for entry in thread.history.entries()}
    tips = []
    while cut_off:
        tips.append(max(cut_off))
        cut_off -= {commit.number for commit in agent.log(tips[-1])}
    if tips:
        thread.link(tips)
