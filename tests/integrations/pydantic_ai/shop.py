"""An agent whose scripted model calls the tools that the prompt names, one after another.

As a program: shop.py STORE PROMPT [WHERE TO DIE]. It notes its calls in the file `calls`.
"""

import asyncio
import os
import sys
from pathlib import Path

import psutil
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelResponse,
    ModelRetry,
    RequestUsage,
    TextPart,
    ToolCallPart,
    models,
)
from pydantic_ai.models.function import FunctionModel

from gitstate.integrations.pydantic_ai import GitConversationStore


def shop(note=lambda what: None, **options):
    """A prompt such as "look pack+ship" makes two turns of calls, the second in parallel."""

    def reply(messages, info):
        parts = [(i, part) for i, message in enumerate(messages) for part in message.parts]
        start, prompt = [(i, p.content) for i, p in parts if p.part_kind == "user-prompt"][-1]
        turn = sum(message.kind == "response" for message in messages[start:])
        note(f"model-{turn}")
        names = prompt.split()[turn].split("+") if turn < len(prompt.split()) else []
        calls = [ToolCallPart(name, {"order": 7}, f"{name}-{len(messages)}") for name in names]
        usage = RequestUsage(input_tokens=10, output_tokens=turn + 1)
        return ModelResponse(calls or [TextPart("Done.")], usage=usage)

    def look(order: int):
        note("look")
        return {"stock": order}

    def ship(order: int):
        note("ship")
        return "shipped"

    def typo(order: int):
        raise ModelRetry("no such order")

    async def bill(order: int):
        await asyncio.sleep(0.05)  # A parallel call finishes first.
        raise ConnectionError("the bank is down")

    def refund(order: int):
        note("refund")
        return "refunded"

    agent = Agent(
        FunctionModel(reply, model_name="script"),
        instructions="Be brief.",
        tools=[look, ship, typo, bill],
        output_type=[str, DeferredToolRequests],
        **options,
    )
    agent.tool_plain(requires_approval=True)(refund)
    return agent


def main(address, prompt, fatal=None):
    def note(what):
        with Path("calls").open("a") as file:
            print(what, file=file)
        if what == fatal:
            psutil.Process(os.getpid()).kill()

    models.ALLOW_MODEL_REQUESTS = False
    run = GitConversationStore(address).run(shop(note), prompt, conversation_id="c")
    print(asyncio.run(run).output)


if __name__ == "__main__":
    main(*sys.argv[1:])
