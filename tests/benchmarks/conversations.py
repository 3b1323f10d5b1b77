"""Pydantic AI's conversations, beside the SQLite store of pydantic-ai-harness.

That package pins its own Pydantic AI. Install it with `pip install --no-deps pydantic-ai-harness`.
"""

import asyncio
import os
import sys
import uuid
from importlib.util import find_spec

from gitstate import Store
from tests.benchmarks.measuring import alternated, relative, row, scratch, seconds

TEXT = "The order left the warehouse on Tuesday. " * 10


def scripted_agent():
    """Each turn is a prompt, a tool's call, its result and an answer."""
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, models
    from pydantic_ai.models.function import FunctionModel

    async def reply(messages, info):
        is_prompt = messages[-1].parts[-1].part_kind == "user-prompt"
        return ModelResponse([ToolCallPart("look", {}) if is_prompt else TextPart(TEXT)])

    async def look():
        return TEXT

    models.ALLOW_MODEL_REQUESTS = False
    return Agent(FunctionModel(reply), tools=[look])


async def chat(store, name, turn, count, limit=None):
    """The store's share of so many turns: a load and a save each."""
    from pydantic_ai import Conversation

    for _ in range(count):
        conversation = await store.load(name, limit=limit) or Conversation(conversation_id=name)
        conversation.messages += turn()
        await store.save(conversation)


def measure(ours, peer, run):
    from pydantic_ai import Conversation, ModelRequest, UserPromptPart

    agent, prefix = scripted_agent(), f"benchmark-{uuid.uuid4().hex}/"
    sample = run(agent.run("Where is it?")).all_messages()

    def fresh():
        return prefix + uuid.uuid4().hex

    def turn():
        return [ModelRequest([UserPromptPart(uuid.uuid4().hex)]), *sample[1:]]

    def grown(store, turns):
        name = fresh()
        run(chat(store, name, lambda: [m for _ in range(turns) for m in turn()], 1))
        return name

    def beside_peer(what, action):
        """`action` takes a store, and gives what is to be timed."""
        times = alternated(*(action(store) for store in (ours, peer) if store), rounds=7)
        if peer:
            relative(what, *times, "`SqliteConversationStore`")
        else:
            row(what, seconds(times[0]))

    def windowed(store, turns):
        name = grown(store, turns)
        return lambda: run(chat(store, name, turn, 10, limit=20))

    def loading(store):
        name = grown(store, 500)
        return lambda: run(store.load(name))

    async def between_runs(name):
        for _ in range(5):
            conversation = await ours.load(name) or Conversation(conversation_id=name)
            await ours.save(await agent.run("Where is it?", conversation=conversation))

    async def each_step(name):
        for _ in range(5):
            await ours.run(agent, "Where is it?", conversation_id=name)

    try:
        beside_peer(
            "Pydantic AI: load and save a new conversation's five turns",
            lambda store: lambda: run(chat(store, fresh(), turn, 5)),
        )
        beside_peer("Pydantic AI: load 2,000 messages", loading)
        long, short = alternated(windowed(ours, 2500), windowed(ours, 5), rounds=7)
        what = "Pydantic AI: ten turns that load 20 messages, of 10,000"
        relative(what, long, short, "of 20")
        steps, whole = alternated(
            lambda: run(each_step(fresh())), lambda: run(between_runs(fresh())), rounds=7
        )
        relative("Pydantic AI: five runs saved at each step", steps, whole, "saved at the end")
    finally:
        for name in ours.store.agents(prefix):
            ours.store.delete(name)


def main(address=None):
    if not find_spec("pydantic_ai"):
        return
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    from gitstate.integrations.pydantic_ai import GitConversationStore

    with scratch() as folder, Store(address or folder / "store") as store, asyncio.Runner() as loop:
        peer = None
        if find_spec("pydantic_ai_harness"):
            from pydantic_ai_harness.conversation_store import SqliteConversationStore

            peer = SqliteConversationStore(database=folder / "conversations.db")
        measure(GitConversationStore(store), peer, loop.run)


if __name__ == "__main__":
    main(*sys.argv[1:])
