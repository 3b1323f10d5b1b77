"""Real graphs with scripted nodes, and a driver that runs them sync or async on any saver."""

import asyncio
import operator
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph import channels
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.types import Send, interrupt
from pydantic import BaseModel

from gitstate.integrations.langgraph import GitSaver
from tests.support import ROOT

THREAD = {"configurable": {"thread_id": "t"}}


class Log(TypedDict):
    log: Annotated[list, operator.add]


def merge_messages(state, batches):
    for batch in batches:
        state = add_messages(state, batch)
    return state


def concatenate(state, batches):
    return state + [item for batch in batches for item in batch]


HAS_DELTAS = hasattr(channels, "DeltaChannel")


def delta_channel(reducer, frequency):
    """Before LangGraph 1.2, the plain reducer that gives the same values."""
    if HAS_DELTAS:
        return channels.DeltaChannel(reducer, snapshot_frequency=frequency)
    return lambda state, update: reducer(state, [update])


class DeltaMessages(TypedDict):
    messages: Annotated[list, delta_channel(merge_messages, 7)]


class DeltaLog(TypedDict):
    log: Annotated[list, delta_channel(concatenate, 5)]


class Source(BaseModel):
    url: str
    score: float = 0.5


class Research(BaseModel):
    log: Annotated[list[str], operator.add] = []
    best: Source | None = None


@dataclass
class Step:
    name: str


@dataclass
class Plan:
    log: Annotated[list, operator.add] = field(default_factory=list)
    best: Step | None = None


def say(name):
    return lambda state: {"log": [name]}


def ask(name):
    return lambda state: {"log": [f"{name}={interrupt(name + '?')}"]}


def chain(saver, schema=Log, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def abc(saver, schema=Log):
    return chain(saver, schema, a=say("a"), b=say("b"), c=say("c"))


def chat(saver, schema=MessagesState):
    def agent(state):
        n = len(state["messages"])
        if isinstance(state["messages"][-1], ToolMessage):
            return {"messages": [AIMessage(f"answer {n}", id=f"m{n}")]}
        call = {"name": "search", "args": {"page": n}, "id": f"call{n}"}
        return {"messages": [AIMessage("", id=f"m{n}", tool_calls=[call])]}

    def tools(state):
        call, n = state["messages"][-1].tool_calls[0], len(state["messages"])
        return {"messages": [ToolMessage("found", tool_call_id=call["id"], id=f"m{n}")]}

    builder = StateGraph(schema).add_node(agent).add_node(tools)
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    builder.add_conditional_edges(
        "agent", lambda state: "tools" if state["messages"][-1].tool_calls else END
    )
    return builder.compile(checkpointer=saver)


def question(n):
    return {"messages": [HumanMessage(f"question {n}", id=f"q{n}")]}


def parallel(saver, schema=Log, **nodes):
    builder = StateGraph(schema).add_node("join", say("join"))
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.add_edge(list(nodes), "join").compile(checkpointer=saver)


def fan_out(saver, schema=Log):
    builder = StateGraph(schema).add_node("work", lambda n: {"log": [n]})
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(4)])
    return builder.compile(checkpointer=saver)


def nested(saver):
    inner = chain(None, one=say("one"), check=ask("check"), two=say("two"))
    return chain(saver, a=say("a"), inner=inner, z=say("z"))


def remembering(saver):
    inner = chain(True, count=lambda state: {"log": [len(state["log"])]})
    return chain(saver, call=lambda state: {"log": [inner.invoke({"log": []})["log"]]})


def functional(saver):
    @task
    def double(n):
        return 2 * n

    @entrypoint(checkpointer=saver)
    def total(n, *, previous=None):
        return (previous or 0) + double(n).result() + interrupt("more?")

    return total


class Driver:
    """Notes all that a graph shows of itself, less the ids that differ from run to run."""

    def __init__(self, is_async=False, durability="async"):
        self.is_async, self.durability, self.seen = is_async, durability, []

    def call(self, graph, method, *arguments, **options):
        if self.is_async:
            return asyncio.run(getattr(graph, f"a{method}")(*arguments, **options))
        return getattr(graph, method)(*arguments, **options)

    def invoke(self, graph, input, config=THREAD):
        try:
            result = self.call(graph, "invoke", input, config, durability=self.durability)
        except ZeroDivisionError as error:
            result = error
        self.seen.append(anonymous(result))
        self.state(graph)

    def state(self, graph, config=THREAD):
        state = self.call(graph, "get_state", config, subgraphs=True)
        self.seen.append(described(state))
        return state

    def history(self, graph):
        async def listed():
            return [state async for state in graph.aget_state_history(THREAD)]

        states = asyncio.run(listed()) if self.is_async else list(graph.get_state_history(THREAD))
        self.seen += map(described, states)
        return states


def described(state):
    tasks = [
        (t.name, t.result, t.error, t.interrupts, hasattr(t.state, "next") and described(t.state))
        for t in state.tasks
    ]
    metadata = sorted((state.metadata or {}).items())
    return anonymous((state.values, state.next, metadata, bool(state.parent_config), tasks))


def anonymous(value):
    return re.sub(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", "ID", repr(value))


def history_of(graph, config=THREAD):
    return [described(state) for state in graph.get_state_history(config)]


def in_new_process(function, *arguments):
    module, name = function.__module__, function.__name__
    code = f"from {module} import {name} as f; f(*{[*map(str, arguments)]!r})"
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-c", code], env=environment)


def pause_then_die_in_a_parallel_step(folder):
    saver = GitSaver(folder)
    nested(saver).invoke({"log": []}, {"configurable": {"thread_id": "paused"}})

    def die(state):
        while not (found := saver.get_tuple(THREAD)) or ["quick"] not in [
            value for _, _, value in found.pending_writes
        ]:
            time.sleep(0.005)
        os.kill(os.getpid(), signal.SIGKILL)

    parallel(saver, quick=say("quick"), slow=die).invoke({"log": []}, THREAD)


def take_turns(folder, name, turns):
    graph = abc(GitSaver(folder))
    while not os.path.exists("go"):
        open(name, "w").close()
        time.sleep(0.005)
    for turn in range(int(turns)):
        graph.invoke({"log": [f"{name}{turn}"]}, THREAD)
