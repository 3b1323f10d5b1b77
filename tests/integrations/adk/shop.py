"""A real ADK agent. Its model calls the tool that the user names, as in `add tea`."""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.tools import FunctionTool, LongRunningFunctionTool, ToolContext
from google.genai import types

from tests.integrations.killing import die

IDS = {"app_name": "shop", "user_id": "ann", "session_id": "42"}
NAME = "adk/shop/ann/42"


class Scripted(BaseLlm):
    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        prompts = [c.parts[0].text for c in llm_request.contents if c.role == "user"]
        tool, _, item = (prompts[-1] or "").partition(" ")
        if tool == "fail":
            raise RuntimeError("the model is overloaded")
        if tool in llm_request.tools_dict:
            part = types.Part.from_function_call(name=tool, args={"item": item})
            part.thought_signature = b"\xff\x00signed"
        else:
            part = types.Part(text=f"Reply {len(list(filter(None, prompts)))}.")
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=100, candidates_token_count=7, thoughts_token_count=3
        )
        yield LlmResponse(content=types.Content(role="model", parts=[part]), usage_metadata=usage)


def add(item: str, tool_context: ToolContext):
    if item == "poison":
        die()
    state = tool_context.state
    state["cart"] = [*state.get("cart", []), item]
    state["user:last"], state["temp:scratch"] = item, "not to be kept"
    state["app:sold"] = state.get("app:sold", 0) + 1
    return {"added": item}


def look(item: str):
    return f"{item} is in stock. " * 40


def refund(item: str):
    return f"refunded {item}"


def order(item: str):
    return {"status": "pending"}


def clerk(name="clerk"):
    confirmed = FunctionTool(refund, require_confirmation=True)
    tools = [add, look, confirmed, LongRunningFunctionTool(order)]
    return LlmAgent(name=name, model=Scripted(), tools=tools)


def runner(service, agent=None, app="shop"):
    agent = agent or clerk()
    return Runner(app_name=app, agent=agent, session_service=service, auto_create_session=True)


async def turn(runner, said, session_id="42"):
    message = types.UserContent(said)
    events = runner.run_async(user_id="ann", session_id=session_id, new_message=message)
    return [event async for event in events]


def say(service, *prompts, agent=None):
    """The events of the last turn."""
    return [asyncio.run(turn(runner(service, agent), said)) for said in prompts][-1]


def session_of(service):
    return asyncio.run(service.get_session(**IDS))
