"""A real Strands agent. Its model calls the tool that the user names, as in `add tea`."""

import json
from uuid import uuid4

from strands import Agent, ToolContext, tool
from strands.models import Model
from strands.session import SnapshotSessionManager

from tests.integrations.killing import die

NAME = "strands/session/42/agent/default"
KEY = "session/42/scopes/agent/default/snapshots/snapshot_latest.json"


class Scripted(Model):
    def update_config(self, **config):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, tool_specs=None, system_prompt=None, **options):
        name, _, item = messages[-1]["content"][0].get("text", "").partition(" ")
        is_call = name in [spec["name"] for spec in tool_specs or ()]
        yield {"messageStart": {"role": "assistant"}}
        if is_call:
            call = {"name": name, "toolUseId": uuid4().hex}
            yield {"contentBlockStart": {"start": {"toolUse": call}}}
            delta = {"toolUse": {"input": json.dumps({"item": item})}}
        else:
            delta = {"text": f"Reply {sum('text' in m['content'][0] for m in messages) // 2 + 1}."}
        yield {"contentBlockDelta": {"delta": delta}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if is_call else "end_turn"}}
        usage = {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 10}
        yield {"metadata": {"usage": usage | {"totalTokens": 110}, "metrics": {"latencyMs": 1}}}


@tool(context=True)
def add(item: str, tool_context: ToolContext) -> str:
    """Puts an item in the cart."""
    if item == "poison":
        die()
    if item == "unicorn":
        raise LookupError("no such item")
    state = tool_context.agent.state
    state.set("cart", [*(state.get("cart") or []), item])
    return f"added {item}"


@tool
def look(item: str) -> str:
    """Describes an item."""
    return f"{item} is in stock. " * 40


@tool(context=True)
def refund(item: str, tool_context: ToolContext) -> str:
    """Asks a person first."""
    return tool_context.interrupt("approval", reason=f"refund {item}?")


def clerk(storage=None, session_id="42", options=None, **saving):
    manager = storage and SnapshotSessionManager(session_id, storage=storage, **saving)
    return Agent(
        model=Scripted(),
        tools=[add, look, refund],
        session_manager=manager,
        callback_handler=None,
        **options or {},
    )
