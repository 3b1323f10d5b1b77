"""GitSaver in a server: many runs at once, and listing the newest of many threads."""

import asyncio
import gc
import statistics
import time
from itertools import count

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import MessagesState

from gitstate import Store
from gitstate.integrations.langgraph import GitSaver
from tests.benchmarks.graphs import tool_loop
from tests.benchmarks.measuring import ROUNDS, alternated, faster, relative, scratch

STEPS = 4


async def serve(opening, runs):
    """The event loop's longest stall, and the time that all the runs take."""
    stalls = []

    async def watch():
        while True:
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            stalls.append(time.perf_counter() - start)

    async def run(name):
        config = {"configurable": {"thread_id": name}}
        result = await graph.ainvoke({"messages": [HumanMessage("Go.")]}, config)
        assert len(result["messages"]) == STEPS + 1

    gc.collect()
    start = time.perf_counter()
    async with opening as saver:
        graph = tool_loop(MessagesState, STEPS).compile(checkpointer=saver)
        await run("warm-up")
        watcher = asyncio.create_task(watch())
        await asyncio.gather(*(run(f"t{n}") for n in range(runs)))
        watcher.cancel()
    return max(stalls), time.perf_counter() - start


def concurrent(runs, rounds):
    ours, peer, names = [], [], count()
    with scratch() as root:
        for _ in range(rounds):
            ours.append(asyncio.run(serve(GitSaver(root / str(next(names))), runs)))
            sqlite = AsyncSqliteSaver.from_conn_string(str(root / f"{next(names)}.db"))
            peer.append(asyncio.run(serve(sqlite, runs)))
    for index, what in enumerate(("the event loop's longest stall", "time")):
        medians = (statistics.median(each[index] for each in found) for found in (ours, peer))
        relative(f"LangGraph, {runs} runs at once: {what}", *medians, "AsyncSqliteSaver")


def listing(threads, rounds):
    def save(saver, n):
        config = {"configurable": {"thread_id": f"t{n}", "checkpoint_ns": ""}}
        saver.put(config, empty_checkpoint(), {}, {})

    def newest():
        found["listed"] = [each.config for each in GitSaver(root).list(None, limit=10)]

    def opening_each():
        saver = GitSaver(root)
        configs = ({"configurable": {"thread_id": name}} for name in saver.store.agents())
        every = [each.config for config in configs for each in saver.list(config, limit=10)]
        every.sort(key=lambda config: config["configurable"]["checkpoint_id"], reverse=True)
        found["opened"] = every[:10]

    found = {}
    with scratch() as root:
        with GitSaver(Store(root, durable=False)) as saver:
            for n in range(threads):
                save(saver, n)
        newest()  # The first query makes the catalog.
        ours, peer = alternated(newest, opening_each, rounds=rounds)
    assert found["listed"] == found["opened"]
    faster(
        f"LangGraph, the newest 10 checkpoints of {threads:,} threads", ours, peer, "opening each"
    )


def main(rounds=ROUNDS, runs=200, threads=10_000):
    concurrent(runs, rounds)
    listing(threads, rounds)
