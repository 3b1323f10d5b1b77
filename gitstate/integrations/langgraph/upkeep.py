"""Pruning, deleting by run and copying, none of which may cut what a `DeltaChannel` replays."""

import logging
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver

from gitstate.errors import ConflictError
from gitstate.integrations.langgraph.history import CHECKPOINT, FOREIGN, Entry, History
from gitstate.integrations.langgraph.internals import drop_exactly
from gitstate.integrations.langgraph.recording import Recorder
from gitstate.integrations.langgraph.thread import config_of

_logger = logging.getLogger("gitstate")


def keep_latest(thread: Recorder) -> None:
    with thread.writing():
        thread.require_ours()
        history = thread.history
        namespaces = {entry.ns for entry in history.checkpoints()}
        latest = [entry for ns in namespaces if (entry := thread.latest(ns))]
        kept = _with_replayed(history, latest) | {thread.head_number}
        kept.update(number for entry in latest for number in history.carriers(entry.key))
        _drop(thread, {commit.number for commit in thread.agent.log(all=True)} - kept)


def delete_runs(thread: Recorder, runs: Collection[str]) -> None:
    def of_runs() -> set[int]:
        entries = map(Entry.read, thread.agent.log(all=True))
        return {entry.number for entry in entries if entry.run in runs}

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
        _drop(thread, doomed - held)


def copy(source: Recorder, target: Recorder) -> bool:
    """Copies a thread without forks in one step. False if it has to be saved piece by piece."""

    def read() -> tuple[bool, int, list[Any]]:
        head, pending = source.head_number, source.pending
        is_one_line = not any(entry.left for entry in source.history.entries())
        return is_one_line, head, [pending.of(key, head) for key in pending.checkpoints()]

    is_one_line, head, waiting = source.reading(read)
    if not (head and is_one_line):
        return False
    try:
        source.agent.fork(head, target.agent.name)
    except ConflictError:
        return False
    for writes in waiting:
        target.add_writes(writes)
    return True


def transfer(
    source: BaseCheckpointSaver[Any],
    source_id: str,
    keys: Iterable[tuple[str, str]],
    saver: BaseCheckpointSaver[Any],
    target: Recorder,
) -> int:
    """Saves the checkpoints that the target lacks, oldest first, and says how many."""
    name, count = target.agent.name, 0
    present = target.reading(lambda: {entry.key for entry in target.history.checkpoints()})
    for ns, id in sorted(keys, key=lambda key: key[1]):
        found = source.get_tuple(config_of(source_id, ns, id))
        if found is None:
            continue
        config, writes = config_of(name, ns, id), found.pending_writes or []
        if (ns, id) not in present:
            parent = found.parent_config["configurable"] if found.parent_config else {}
            before = config_of(name, ns, parent.get("checkpoint_id", ""))
            saver.put(
                before, found.checkpoint, found.metadata, found.checkpoint["channel_versions"]
            )
            count += 1
        elif not writes or len(writes) <= _count_writes(target, (ns, id)):
            continue
        # A saver returns writes in order but without their paths, so the order stands in.
        tasks = {task: place for place, task in enumerate(dict.fromkeys(w[0] for w in writes))}
        for task, group in groupby(sorted(writes, key=lambda w: tasks[w[0]]), lambda w: w[0]):
            pairs = [(channel, value) for _, channel, value in group]
            pairs.sort(key=lambda pair: pair[0] in WRITES_IDX_MAP)
            saver.put_writes(config, pairs, task, f"{tasks[task]:010}")
    return count


def _count_writes(thread: Recorder, key: tuple[str, str]) -> int:
    def count() -> int:
        thread.history.find(key)
        return len(thread.writes(thread.history, key))

    return thread.reading(count)


def _with_replayed(history: History, entries: list[Entry]) -> set[int]:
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
    drop_exactly(agent, doomed)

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
