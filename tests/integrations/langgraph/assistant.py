"""An assistant with a scripted model, which remembers what it is told and recalls it when asked."""

import os
import signal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import END, START, MessagesState, StateGraph

from gitstate.integrations.langgraph import GitSaver, GitStore

ALICE = ("users", "alice")


@tool
def remember(topic: str, text: str) -> str:
    """Saves a fact about the user."""
    get_store().put(ALICE, topic, {"text": text})
    return "Noted."


@tool
def recall(topic: str) -> str:
    """Finds a fact about the user."""
    return get_store().get(ALICE, topic).value["text"]


def tools(state):
    [call] = state["messages"][-1].tool_calls
    return {"messages": [{"remember": remember, "recall": recall}[call["name"]].invoke(call)]}


class Scripted(BaseChatModel):
    """`diet: vegan` is remembered, and `diet` is recalled."""

    dies: bool = False

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        last, usage = messages[-1], {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        if last.type == "tool":
            if self.dies:
                os.kill(os.getpid(), signal.SIGKILL)
            answer = AIMessage(last.content, usage_metadata=usage)
        else:
            topic, _, text = last.content.partition(": ")
            name, args = ("remember", {"text": text}) if text else ("recall", {})
            call = {"name": name, "args": {"topic": topic, **args}, "id": f"c{len(messages)}"}
            answer = AIMessage("", tool_calls=[call], usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=answer)])


def assistant(address, dies=False):
    model, builder = Scripted(dies=dies), StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node(tools).add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges(
        "model", lambda state: "tools" if state["messages"][-1].tool_calls else END
    )
    return builder.compile(checkpointer=GitSaver(address), store=GitStore(address))


def config_of(thread):
    metadata = {"customer": "alice", "error": "a label of the run, and no failure"}
    return {"configurable": {"thread_id": thread}, "metadata": metadata}


def tell(graph, thread, text):
    given = text and {"messages": [("user", text)]}
    return graph.invoke(given, config_of(thread), durability="sync")["messages"][-1].content


def die_after_remembering(address):
    tell(assistant(address, dies=True), "monday", "diet: vegan")
