"""What the integrations that keep a list under `memory["messages"]` have in common."""

from collections.abc import Iterable
from typing import Any

from gitstate import Agent, Checkpoint, InvalidInputError, NotFoundError

KEY = "messages"

_MAX_TOOLS_NAMED, _MAX_WORD_LENGTH = 3, 64


def read(agent: Agent) -> tuple[list[Any], Checkpoint | None]:
    """The newest messages, and the checkpoint that holds them."""
    state = agent.load(plain=True) if agent.head else None
    if state is None:
        return [], None
    messages = state.memory.get(KEY, []) if isinstance(state.memory, dict) else None
    if not isinstance(messages, list):
        raise InvalidInputError(
            f"The agent {agent.name!r} in {agent.store.path} has no list at memory.{KEY}, so it "
            "is not a session. Choose another session id or store."
        )
    return messages, state.checkpoint


def read_last(agent: Agent, count: int) -> list[Any]:
    """The newest `count` messages, reading only the segments that hold them."""
    try:
        return list(agent.get(("memory", KEY), plain=True, last=count))
    except (NotFoundError, InvalidInputError):
        return read(agent)[0]  # There are none, or `read` says what is wrong.


def step_name(tools: Iterable[object], otherwise: object) -> str:
    """`tool:fetch,search` for messages that call tools. The names come from a model."""
    names = list(dict.fromkeys(filter(None, map(_word, tools))))
    if not names:
        return _word(otherwise) or "message"
    more = len(names) - _MAX_TOOLS_NAMED
    return "tool:" + ",".join(names[:_MAX_TOOLS_NAMED]) + (f",+{more}" if more > 0 else "")


def _word(value: object) -> str:
    return value[:_MAX_WORD_LENGTH] if isinstance(value, str) else ""
