"""Saving at every step, against LangGraph's SqliteSaver and one JSON file per step.

All three sync each step. Opening, packing and closing are counted; making the state is not.
"""

import json
import os
import statistics
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import orjson
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver

from gitstate import AgentCheckpoint, Store
from tests.benchmarks import workloads
from tests.benchmarks.measuring import (
    ROUNDS,
    disk_usage,
    faster,
    megabytes,
    relative,
    row,
    scratch,
    seconds,
    timed,
)
from tests.support import DATA


@contextmanager
def by_save(folder, git_delay=0):
    with Store(folder, git_delay=git_delay) as store:
        agent = store.agent("agent")
        yield lambda step, state, new: agent.save(step, state)


@contextmanager
def by_append(folder, git_delay=0):
    with Store(folder, git_delay=git_delay) as store:
        agent = store.agent("agent")
        yield lambda step, state, new: agent.append(step, {"messages": new})


def delayed(saver):
    return partial(saver, git_delay=1.0)


@contextmanager
def by_sqlite(folder):
    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        saver.setup()
        assert saver.conn.execute("PRAGMA synchronous").fetchone() == (2,)
        config = {"configurable": {"thread_id": "agent", "checkpoint_ns": ""}}

        def put(step, state, new):
            checkpoint = empty_checkpoint() | {"channel_values": state}
            config.update(saver.put(config, checkpoint, {"source": step}, {}))

        yield put


@contextmanager
def by_files(folder):
    def write(step, state, new):
        with open(folder / f"{step}.json", "w") as file:
            file.write(json.dumps(state))
            file.flush()
            os.fsync(file.fileno())

    yield write


def by_drop_in(prune):
    @contextmanager
    def saver(folder):
        checkpoints = AgentCheckpoint("agent", folder)

        def save(step, state, new):
            checkpoints.save(step, state, [])
            if prune:
                checkpoints.prune_old_checkpoints(5)

        yield save

    return saver


@dataclass
class Run:
    total: float
    steps: list
    disk: int


def run(saver, workload):
    with scratch() as folder:
        context, opened = saver(folder), []
        overhead = timed(lambda: opened.append(context.__enter__()))
        steps = [
            timed(lambda: opened[0](f"step-{number}", state, new))
            for number, (state, new) in enumerate(workload())
        ]
        overhead += timed(lambda: context.__exit__(None, None, None))
        return Run(overhead + sum(steps), steps, disk_usage(folder))


def compare(workload, *savers):
    """Each saver's median run."""
    rounds = [[run(saver, workload) for saver in savers] for _ in range(ROUNDS)]
    return [
        sorted(runs, key=lambda run: run.total)[ROUNDS // 2] for runs in zip(*rounds, strict=True)
    ]


def spread(run):
    steps = sorted(run.steps)
    picked = (steps[len(steps) // 2], steps[len(steps) * 99 // 100], steps[-1])
    return " / ".join(map(seconds, picked))


def growing_run():
    saved, appended, saved_later, appended_later, sqlite, files = compare(
        workloads.growing,
        by_save,
        by_append,
        delayed(by_save),
        delayed(by_append),
        by_sqlite,
        by_files,
    )
    faster("`save`, growing run", saved.total, sqlite.total, "SqliteSaver")
    faster("`save`, growing run", saved.total, files.total, "JSON files")
    faster("The same with `git_delay`", saved_later.total, sqlite.total, "SqliteSaver")
    faster("`append`, growing run", appended.total, sqlite.total, "SqliteSaver")
    faster("The same with `git_delay`", appended_later.total, sqlite.total, "SqliteSaver")
    first, last = (
        statistics.median(part) for part in (appended.steps[:100], appended.steps[-100:])
    )
    relative("`append`, median of the last 100 steps", last, first, "first 100")
    for name, ours in (("save", saved), ("append", appended)):
        row(f"`{name}`: median / 99th / slowest", spread(ours), f"SqliteSaver {spread(sqlite)}")
    peers = f"SqliteSaver {megabytes(sqlite.disk)}, JSON files {megabytes(files.disk)}"
    row("Disk, growing run, closed", megabytes(saved.disk), peers)


def disk():
    with scratch() as folder:
        agent, peak = Store(folder).agent("agent"), 0
        for number, (state, _) in enumerate(workloads.growing()):
            agent.save(f"step-{number}", state)
            peak = max(peak, disk_usage(folder))
        agent.gc()
        packed, size = disk_usage(folder), len(orjson.dumps(state))
    relative("Disk after `gc`, all 1,000 kept", packed, size, "final JSON", megabytes)
    above = peak - packed
    result = f"{megabytes(above)} above"
    row("Disk without `gc`, at its peak", megabytes(peak), "", result)


def small_state():
    ours, later, sqlite, files = compare(
        workloads.small, by_save, delayed(by_save), by_sqlite, by_files
    )
    relative("`save`, 5 KB state, 1,000 steps", ours.total, sqlite.total, "SqliteSaver")
    relative("The same with `git_delay`", later.total, sqlite.total, "SqliteSaver")
    faster("`save`, 5 KB state, 1,000 steps", ours.total, files.total, "JSON files")


def other_shapes():
    shapes = {"sliding window of 200": workloads.sliding, "50,000 keys, 100 steps": workloads.wide}
    for name, workload in shapes.items():
        ours, sqlite = compare(workload, by_save, by_sqlite)
        faster(f"`save`, {name}", ours.total, sqlite.total, "SqliteSaver")
    if DATA.is_dir():
        ours, sqlite = compare(workloads.real_runs, by_save, by_sqlite)
        faster("`save`, the real runs", ours.total, sqlite.total, "SqliteSaver")


def pruning():
    for name, workload in (("5 KB state", workloads.small), ("growing run", workloads.growing)):
        pruned, alone = compare(workload, by_drop_in(True), by_drop_in(False))
        what = f"`prune_old_checkpoints(5)` after every save, {name}"
        relative(what, pruned.total, alone.total, "saving alone")


def restoring():
    def retry(agent, number):
        agent.save("try", {"number": number})
        start = time.process_time()
        agent.restore("HEAD~1")
        took = time.process_time() - start
        agent.save("keep", {"number": number})
        return took

    with scratch() as folder, Store(folder) as store:
        old, new = store.agent("old"), store.agent("new")
        for agent in (old, new):
            agent.save("start", {})
        for number in range(2000):
            old.save("try", {"number": number})
            old.save("keep", {"number": number}, parent="HEAD~1")
        rounds = [(retry(old, number), retry(new, number)) for number in range(100)]
    late, early = map(statistics.median, zip(*rounds, strict=True))
    relative("`restore` with 2,000 abandoned lines", late, early, "the first 100")


def main():
    growing_run()
    small_state()
    other_shapes()
    disk()
    pruning()
    restoring()
