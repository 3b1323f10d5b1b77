"""GitSaver against SqliteSaver on real graphs: the time that saving adds, and the disk."""

import random
import sqlite3
import time
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages

from gitstate import Store
from gitstate.core import packer
from gitstate.integrations.langgraph import GitSaver
from tests.benchmarks.measuring import (
    ROUNDS,
    alternated,
    disk_usage,
    megabytes,
    relative,
    row,
    scratch,
)
from tests.benchmarks.workloads import text


def merge(messages, batches):
    return add_messages(messages, [message for batch in batches for message in batch])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(merge)]


def tool_loop(schema, steps):
    generator = random.Random(1)
    texts = [text(generator, 1300 if step % 2 else 450) for step in range(steps)]

    def agent(state):
        step = len(state["messages"]) - 1
        call = {"name": "search", "args": {"page": step}, "id": f"call_{step}"}
        return {"messages": [AIMessage(texts[step], tool_calls=[call])]}

    def tools(state):
        step = len(state["messages"]) - 1
        return {"messages": [ToolMessage(texts[step], tool_call_id=f"call_{step - 1}")]}

    builder = StateGraph(schema).add_node(agent).add_node(tools)
    builder.add_edge(START, "agent").add_edge("agent", "tools")
    return builder.add_conditional_edges(
        "tools", lambda state: END if len(state["messages"]) > steps else "agent"
    )


@contextmanager
def sqlite(folder):
    """As it comes, which like GitSaver syncs every write."""
    with closing(sqlite3.connect(folder / "checkpoints.db", check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


def delayed(folder):
    return GitSaver(Store(folder, git_delay=1.0))


def compare(what, schema, steps, threads=1, rounds=ROUNDS):
    builder, disk = tool_loop(schema, steps), {}

    def run(root, opening):
        folder = root / str(len(list(root.iterdir())))
        folder.mkdir()
        with opening(folder) as saver:
            graph = builder.compile(checkpointer=saver)
            for thread in range(threads):
                config = {"configurable": {"thread_id": f"t{thread}"}, "recursion_limit": 2 * steps}
                result = graph.invoke({"messages": [HumanMessage("Go.")]}, config)
                assert len(result["messages"]) == steps + 1
        disk[opening] = folder

    with scratch() as root:
        openings = (lambda folder: nullcontext(), GitSaver, delayed, sqlite)
        runs = (partial(run, root, opening) for opening in openings)
        bare, ours, later, peer = alternated(*runs, rounds=rounds)
        our_disk, peer_disk = disk_usage(disk[GitSaver]), disk_usage(disk[sqlite])
    relative(f"{what}: time added", ours - bare, peer - bare, "SqliteSaver")
    relative("The same with `git_delay`", later - bare, peer - bare, "SqliteSaver")
    ratio = peer_disk / our_disk
    row(
        f"{what}: disk",
        megabytes(our_disk),
        f"SqliteSaver {megabytes(peer_disk)}",
        f"{ratio:.1f}x smaller" if ratio >= 1 else f"{1 / ratio:.1f}x larger",
    )


def idle_thread():
    with scratch() as root, GitSaver(root) as saver:
        graph = tool_loop(MessagesState, 4).compile(checkpointer=saver)
        graph.invoke({"messages": [HumanMessage("Go.")]}, {"configurable": {"thread_id": "t"}})
        time.sleep(packer.IDLE_SECONDS + 2)
        path = saver.store.agent("t").path
        size, inodes = disk_usage(path), 1 + len(list(path.rglob("*")))
    row("An idle thread of 4 steps, store still open", f"{size / 1e3:.0f} KB, {inodes} inodes")


def main(rounds=ROUNDS):
    compare("LangGraph, 500 steps", MessagesState, 500, 1, rounds)
    compare("LangGraph, 500 steps, DeltaChannel", DeltaState, 500, 1, rounds)
    compare("LangGraph, 200 threads of 4 steps", MessagesState, 4, 200, rounds)
    idle_thread()
