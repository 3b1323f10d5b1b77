"""What the mutation tracker gains: saving a growing conversation with it, and without.

Without it a save is just as exact. It compares plain JSON by way of `marshal`, and serializes
everything else again.
"""

import random
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

from anthropic.types import TextBlock, ToolUseBlock
from langchain_core.messages import AIMessage, ToolMessage
from openai.types.chat import ChatCompletionMessage

from gitstate import Store
from gitstate.encoding.mutation_tracker import MutationTracker
from tests.benchmarks import workloads
from tests.benchmarks.measuring import ROUNDS, alternated, faster, scratch


@dataclass
class Message:
    role: str
    content: list


def as_anthropic(text, call, result):
    content = [TextBlock(**text), ToolUseBlock(**call)]
    return [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]


def as_openai(text, call, result):
    function = {"name": call["name"], "arguments": "{}"}
    calls = [{"id": call["id"], "type": "function", "function": function}]
    return [
        ChatCompletionMessage(role="assistant", content=text["text"], tool_calls=calls),
        {"role": "tool", "tool_call_id": call["id"], "content": result["content"]},
    ]


def as_langchain(text, call, result):
    calls = [{"id": call["id"], "name": call["name"], "args": call["input"]}]
    return [
        AIMessage(text["text"], tool_calls=calls),
        ToolMessage(result["content"], tool_call_id=call["id"]),
    ]


def as_dataclasses(text, call, result):
    return [Message("assistant", [text, call]), Message("user", [result])]


def as_json(*blocks):
    return [vars(message) for message in as_dataclasses(*blocks)]


KINDS = {
    "plain JSON": as_json,
    "Anthropic objects": as_anthropic,
    "OpenAI objects": as_openai,
    "LangChain messages": as_langchain,
    "dataclasses": as_dataclasses,
}


def save(turns):
    with scratch() as folder, Store(folder, durable=False) as store:
        agent, messages = store.agent("agent"), []
        for step, turn in enumerate(turns):
            messages += turn
            agent.save(f"step-{step}", {"messages": messages})


def save_untracked(turns):
    def nothing(*_):
        return False

    with patch.multiple(
        MutationTracker, watch=nothing, watch_attributes=nothing, unchanged=nothing
    ):
        save(turns)


def main(steps=500, rounds=ROUNDS):
    generator = random.Random(1)
    plain = [workloads.turn(generator, step) for step in range(steps)]
    for name, convert in KINDS.items():
        turns = [convert(*call["content"], *result["content"]) for call, result in plain]
        times = alternated(partial(save, turns), partial(save_untracked, turns), rounds=rounds)
        faster(f"`save`, {steps} steps of {name}", *times, "without the mutation tracker")
