"""What a Strands snapshot says about its step: a name, the tokens spent, an error or a wait."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gitstate import Agent, InvalidInputError, NotFoundError
from gitstate.integrations._conversations import KEY
from gitstate.integrations._reasons import as_reason
from gitstate.transcripts import step_name


def describe(agent: Agent, memory: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The step and the `meta` of the checkpoint that would hold `memory`, which may be any JSON."""
    messages = memory.get(KEY, [])
    added = _added(agent, messages)
    given, made, total = (
        sum(n for n in _at(added, "metadata", "usage", key) if type(n) is int)
        for key in ("inputTokens", "outputTokens", "totalTokens")
    )
    meta = {
        "input_tokens": max(given, total - made),  # Only the total always counts cached tokens.
        "output_tokens": made,
        "error": as_reason("; ".join(_errors(memory))),
        "waiting": as_reason("; ".join(_questions(memory))),
    }
    if added:
        step = step_name(added, "bedrock")
    else:  # A graph or a swarm lists the nodes that have run.
        keys = ("execution_order", "node_history") if "orchestrator_id" in memory else ()
        nodes = [f"node:{node}"[:200] for key in keys for node in _at(memory, "state", key)]
        step = nodes[-1] if nodes else "snapshot"
    return step, {key: value for key, value in meta.items() if value}


def _at(value: Any, *path: str) -> Iterator[Any]:
    """The values at the path, through any lists on the way."""
    if isinstance(value, list):
        for item in value:
            yield from _at(item, *path)
    elif not path:
        yield value
    elif isinstance(value, dict) and path[0] in value:
        yield from _at(value[path[0]], *path[1:])


def _added(agent: Agent, messages: list[Any]) -> list[Any]:
    """Those that the newest checkpoint lacks, though a window may have dropped or cut others."""
    with suppress(NotFoundError, InvalidInputError):
        for last in map(_identity, agent.get(("memory", KEY), plain=True, last=1)):
            for position in reversed(range(len(messages))):
                if _identity(messages[position]) == last:
                    return messages[position + 1 :]
        known = set(map(_identity, agent.get(("memory", KEY), plain=True)))
        return [message for message in messages if _identity(message) not in known]
    return messages


def _identity(message: Any) -> str:
    return str(next(_at(message, "tracking_id"), message))


def _errors(memory: dict[str, Any]) -> Iterator[str]:
    """Those that nothing has followed. Once the model has answered a failure, it is dealt with."""
    for result in _at(memory.get(KEY, [])[-1:], "content", "toolResult"):
        if "error" in _at(result, "status"):
            yield " ".join(map(str, _at(result, "content", "text"))) or "a tool failed"
    if "orchestrator_id" in memory and "failed" in _at(memory, "state", "status"):
        yield f"{', '.join(map(str, _at(memory, 'state', 'failed_nodes'))) or 'a node'} failed"


def _questions(memory: dict[str, Any]) -> Iterator[str]:
    for state in (
        *_at(memory, "interrupt_state"),
        *_at(memory, "state", "_internal_state", "interrupt_state"),
    ):
        match state:
            case {"activated": True, "interrupts": dict(interrupts)}:
                for asked in interrupts.values():
                    if None in _at(asked, "response"):
                        yield ": ".join(
                            str(asked[key]) for key in ("name", "reason") if asked.get(key)
                        )
