"""What the integrations that keep a list under `memory["messages"]` have in common."""

from typing import Any

from gitstate import Agent, Checkpoint, InvalidInputError, NotFoundError

KEY = "messages"


def read(agent: Agent) -> tuple[list[Any], Checkpoint | None]:
    """The newest messages, and the checkpoint that holds them."""
    state = agent.load(plain=True) if agent.head else None
    if state is None:
        return [], None
    messages = state.memory.get(KEY, []) if isinstance(state.memory, dict) else None
    if not isinstance(messages, list):
        raise InvalidInputError(
            f"The agent {agent.name!r} in {agent.store.address} has no list at memory.{KEY}, so it "
            "is not a session. Choose another session id or store."
        )
    return messages, state.checkpoint


def read_last(agent: Agent, count: int) -> list[Any]:
    """The newest `count` messages, reading only the segments that hold them."""
    try:
        return list(agent.get(("memory", KEY), plain=True, last=count))
    except (NotFoundError, InvalidInputError):
        return read(agent)[0]  # There are none, or `read` says what is wrong.
