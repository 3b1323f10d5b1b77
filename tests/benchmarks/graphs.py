"""GitSaver against SqliteSaver on real graphs: the time that saving adds, and the disk."""

import random
import sqlite3
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages

from gitstate.integrations.langgraph import GitSaver
from tests.benchmarks.measuring import (
    ROUNDS,
    alternated,
    disk_usage,
    faster,
    megabytes,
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
        openings = (lambda folder: nullcontext(), GitSaver, sqlite)
        bare, ours, peer = alternated(*(partial(run, root, it) for it in openings), rounds=rounds)
        our_disk, peer_disk = disk_usage(disk[GitSaver]), disk_usage(disk[sqlite])
    faster(f"{what}: time added", ours - bare, peer - bare, "SqliteSaver")
    ratio = peer_disk / our_disk
    row(
        f"{what}: disk",
        megabytes(our_disk),
        f"SqliteSaver {megabytes(peer_disk)}",
        f"{ratio:.1f}x smaller" if ratio >= 1 else f"{1 / ratio:.1f}x larger",
    )


def main(rounds=ROUNDS):
    compare("LangGraph, 500 steps", MessagesState, 500, 1, rounds)
    compare("LangGraph, 500 steps, DeltaChannel", DeltaState, 500, 1, rounds)
    compare("LangGraph, 200 threads of 4 steps", MessagesState, 4, 200, rounds)
