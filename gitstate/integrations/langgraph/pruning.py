"""Pruning a thread and deleting runs. Both keep the commits that a `DeltaChannel` replays."""

import logging
from collections.abc import Collection

from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.history import CHECKPOINT, FOREIGN, CommitInfo, History
from gitstate.integrations.langgraph.recording import Recorder

_logger = logging.getLogger("gitstate")


def keep_latest(thread: Recorder, codec: Codec) -> None:
    thread.reading(lambda: thread.adopt_edits(codec))
    with thread.writing():
        thread.require_saved_by_graph()
        history = thread.history
        namespaces = {info.ns for info in history.checkpoints()}
        latest = [info for ns in namespaces if (info := thread.latest(ns))]
        kept = _with_replayed(history, latest) | {thread.head_number}
        kept.update(number for info in latest for number in history.write_holders(info.key))
        _drop(thread, {commit.number for commit in thread.agent.log(all=True)} - kept)


def delete_runs(thread: Recorder, runs: Collection[str]) -> None:
    def of_runs() -> set[int]:
        infos = list(map(CommitInfo.read, thread.agent.log(all=True)))
        found = {info.number for info in infos if info.run in runs}
        # An edit holds the state of the run that it changed.
        for info in infos if found else ():
            if info.kind == FOREIGN:
                below = map(CommitInfo.read, thread.agent.log(info.number))
                if next((each.run for each in below if each.kind != FOREIGN), "") in runs:
                    found.add(info.number)
        return found

    if not of_runs():
        return
    with thread.writing():
        dropped, history = of_runs(), thread.history
        others = [info for info in history.checkpoints() if info.number not in dropped]
        if held := dropped & _with_replayed(history, others):
            _logger.warning(
                "%d checkpoints of the deleted runs stay in thread %r: a later run's DeltaChannel "
                "is rebuilt from them. Prune the thread after its next snapshot.",
                len(held),
                thread.agent.name,
            )
        _return_late_writes(thread, dropped - held)
        _drop(thread, dropped - held)


def _return_late_writes(thread: Recorder, dropped: set[int]) -> None:
    """Moves a kept run's writes back to the side log, if their commit is about to be dropped.

    A run's last writes can arrive after its last checkpoint, and so go into the next run's commit.
    """
    history = thread.history
    infos = history.checkpoints()
    children = {(e.ns, e.parent): e.number for e in infos if e.number not in dropped}
    for info in infos:
        if info.number in dropped:
            children.pop((info.ns, info.parent), None)  # Those writes may be a dropped run's own.
    for key, child in children.items():
        if dropped.intersection(history.write_holders(key)) and (
            writes := thread.writes(history, key)
        ):
            thread.pending.add(writes, child)


def _with_replayed(history: History, infos: list[CommitInfo]) -> set[int]:
    """These checkpoints, and the commits that their delta channels are rebuilt from."""
    kept = {info.number for info in infos}
    visited = set()
    for info in infos:
        channels = frozenset(info.replays)
        while channels and (parent := history.find((info.ns, info.parent))):
            if (info.number, channels) in visited:
                break
            visited.add((info.number, channels))
            kept.update((parent.number, *history.write_holders(parent.key)))
            info, channels = parent, channels.intersection(parent.replays)
    return kept


def _drop(thread: Recorder, dropped: set[int]) -> None:
    if not dropped:
        return
    agent, infos = thread.agent, thread.history.commits()
    left = [info for info in infos if info.number not in dropped]
    if thread.head_number in dropped:  # A prune always keeps the head.
        if left:
            agent.restore(left[0].number)
        # Dropping a run undoes none of its effects, so an agent that has some must stay.
        elif all(c.number in dropped for c in agent.log(all=True)) and not agent.effects():
            agent.store.delete(agent.name)
            return
        else:
            thread.link([], empty=True)
    gone = {e.key for e in infos if e.kind == CHECKPOINT} - {info.key for info in left}
    thread.pending.remove(gone)
    agent.prune(drop=dropped, force=True)

    # The commit that tied a fork to the branch that it left may be among those dropped.
    thread.forget()
    thread.refresh()
    cut_off = {info.number for info in left if info.kind != FOREIGN}
    cut_off -= {info.number for info in thread.history.commits()}
    tips = []
    while cut_off:
        tips.append(max(cut_off))
        cut_off -= {commit.number for commit in agent.log(tips[-1])}
    if tips:
        thread.link(tips)
