"""Copying a thread within a store, and importing one from another saver."""

import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointTuple,
    PendingWrite,
)

from gitstate import Agent, ConflictError
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.compat import is_transcript
from gitstate.integrations.langgraph.history import FOREIGN, NEEDS, ROOT, CommitInfo
from gitstate.integrations.langgraph.pending import Key, Write
from gitstate.integrations.langgraph.recording import Recorder
from gitstate.integrations.langgraph.thread import config_of

_logger = logging.getLogger("gitstate")


def copy(source: Recorder, target: Recorder, codec: Codec) -> None:
    """Copies the stored values, so it works even for classes that the serializer won't load."""

    def read() -> tuple[list[CommitInfo], list[list[Write]]]:
        pending, head = source.pending, source.head_number
        waiting = [pending.of(key, head) for key in pending.checkpoints()]
        return source.history.commits()[::-1], waiting

    infos, waiting = source.reading(read)
    if not infos:
        return
    if target.agent.head:
        raise ConflictError(
            f"There is already a thread {target.agent.name!r}. Copy to another thread_id, or "
            "delete that one first."
        )
    # An agent's fork takes one branch. What follows the first branching is saved commit by commit.
    parents = [_parent_of(source.agent, info.number) for info in infos]
    shared = 1
    while shared < len(infos) and parents[shared] == infos[shared - 1].number:
        shared += 1
    source.agent.fork(infos[shared - 1].number, target.agent.name)
    numbers = {info.number: info.number for info in infos[:shared]}
    for info, parent in zip(infos[shared:], parents[shared:], strict=True):
        numbers[info.number] = _copy_commit(source, target.agent, info, parent, numbers)
    for writes in waiting:
        with target.writing():
            target.add_writes(writes, codec)


def _parent_of(agent: Agent, number: int) -> int:
    parent = next(islice(agent.log(number), 1, None), None)
    return parent.number if parent else 0


def _copy_commit(
    source: Recorder, target: Agent, info: CommitInfo, parent: int, numbers: dict[int, int]
) -> int:
    def renumbered(old: Iterable[int]) -> list[int]:
        return [numbers[number] for number in old if number in numbers]

    commit, state = source.agent.checkpoint(info.number), source.state(info.number)
    lasting = {ns: numbers[number] for ns, number in info.lasting.items() if number in numbers}
    meta = {key: value for key, value in commit.meta.items() if key != NEEDS}
    if info.kind != FOREIGN:
        meta |= replace(info, left=renumbered(info.left), lasting=lasting).as_meta()
    if needs := renumbered(commit.meta.get(NEEDS, ())):
        meta[NEEDS] = needs
    place: dict[str, Any] = {"parent": numbers.get(parent), "time": commit.time}
    with _given_files(source, info.number, target, place["parent"]) as agent:
        return agent.save(commit.step, state.memory, meta=meta, extra=state.extra, **place).number


@contextmanager
def _given_files(
    source: Recorder, number: int, target: Agent, parent: int | None
) -> Iterator[Agent]:
    """The target, such that a save on `parent` has the files of the source's checkpoint."""
    files = source.state(number).files
    if not files.tree or files.tree == target.load(parent, plain=True, unknown=str).files.tree:
        yield target
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.path.join(scratch, "files")
        agent = target.store.agent(target.name, workdir=folder)
        if not files:  # An empty folder is believed only from an agent that has seen it filled.
            agent.resume(files=True)
            shutil.rmtree(folder, ignore_errors=True)
        source.agent.export_files(number, folder)
        yield agent


def transfer(
    source: BaseCheckpointSaver[Any],
    source_id: str,
    keys: Collection[tuple[str, str]],
    saver: BaseCheckpointSaver[Any],
    target: Recorder,
) -> int:
    """Saves the checkpoints that follow the target's, oldest first, and says how many."""
    name, count = target.agent.name, 0
    present = target.reading(lambda: {info.key for info in target.history.checkpoints()})
    # The checkpoint saved last is the thread's state, so importing an older one would rewind it.
    newest = target.greatest_id()
    wanted = [key for key in keys if key in present or key[1] > newest]
    if left_out := len(keys) - len(wanted):
        _logger.warning(
            "%d checkpoints of thread %r were not imported: it has later ones here. To have "
            "them, import into another store.",
            left_out,
            name,
        )
    if all(id < newest for _, id in wanted):
        return 0  # The target has moved on, and the source's writes would change it.
    # A task's writes follow the checkpoints of its subgraph, as they did in the run.
    held: list[tuple[Key, list[PendingWrite]]] = []
    for ns, id in sorted(wanted, key=lambda key: key[1]):
        found = source.get_tuple(config_of(source_id, ns, id))
        if found is None:
            continue
        while held and not _is_inside(ns, held[-1][0][0]):
            _put_writes(saver, name, *held.pop())
        writes = found.pending_writes or []
        if (ns, id) not in present:
            parent = found.parent_config["configurable"] if found.parent_config else {}
            before = config_of(name, ns, parent.get("checkpoint_id", ""))
            checkpoint = _with_transcripts(source, found)
            saver.put(before, checkpoint, found.metadata, checkpoint["channel_versions"])
            count += 1
        elif not writes or len(writes) <= _count_writes(target, (ns, id)):
            continue
        held.append(((ns, id), writes))
    while held:
        _put_writes(saver, name, *held.pop())
    return count


def _with_transcripts(source: BaseCheckpointSaver[Any], found: CheckpointTuple) -> Checkpoint:
    """The checkpoint with each `TranscriptChannel`'s messages in place of the pointer to them."""
    values = found.checkpoint["channel_values"].copy()
    for name, value in values.items():
        if is_transcript(value, "Ref"):
            entries = source.get_transcript(config=found.config, ref=value).entries
            values[name] = [entry.value for entry in entries]
    return {**found.checkpoint, "channel_values": values}


def _is_inside(ns: str, outer: str) -> bool:
    return ns != outer and (outer == ROOT or ns.startswith(f"{outer}|"))


def _put_writes(
    saver: BaseCheckpointSaver[Any], name: str, key: Key, writes: list[PendingWrite]
) -> None:
    # A saver returns writes in order, but without their paths. Positions serve as paths.
    tasks = {task: index for index, task in enumerate(dict.fromkeys(w[0] for w in writes))}
    for task, group in groupby(sorted(writes, key=lambda w: tasks[w[0]]), lambda w: w[0]):
        pairs = [(channel, value) for _, channel, value in group]
        pairs.sort(key=lambda pair: pair[0] in WRITES_IDX_MAP)
        saver.put_writes(config_of(name, *key), pairs, task, f"{tasks[task]:010}")


def _count_writes(thread: Recorder, key: tuple[str, str]) -> int:
    def count() -> int:
        thread.history.find(key)
        return len(thread.writes(thread.history, key))

    return thread.reading(count)
