"""What the integrations that keep a list under `memory["messages"]` have in common."""

import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from gitstate.agent import Agent
from gitstate.core.checkpoint import Checkpoint
from gitstate.core.parts import parts_of
from gitstate.encoding import LazyValue as Value
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.repo.repository import ReadView, Repository

T = TypeVar("T")

KEY = "messages"

_MOST_TOOLS_NAMED, _LONGEST_WORD = 3, 64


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

    def from_the_end(repository: Repository, view: ReadView) -> list[Any] | None:
        memory = parts_of(view.objects, view.head).get("memory")
        found = Value.of(memory, view.objects).child(KEY) if memory else None
        if found is None or found[1].shape != "list" or found[1].tags:
            return None
        items = (item for piece in found[1].pieces()[::-1] for _, item in piece.children()[::-1])
        return [item.value(plain=True) for item in islice(items, min(count, sys.maxsize))][::-1]

    last = agent._read(from_the_end, may_be_missing=True)
    return read(agent)[0] if last is None else last  # There are none, or `read` says what is wrong.


def retrying(agent: Agent, attempt: Callable[[], T]) -> T:
    """Repeats a read and the write that depends on it, until nobody has written in between."""
    deadline = time.monotonic() + agent.store.lock_timeout
    while True:
        try:
            return attempt()
        except ConflictError:
            if time.monotonic() > deadline:
                raise


def step_name(tools: Iterable[object], otherwise: object) -> str:
    """`tool:fetch,search` for messages that call tools. The names come from a model."""
    names = list(dict.fromkeys(filter(None, map(_word, tools))))
    if not names:
        return _word(otherwise) or "message"
    more = len(names) - _MOST_TOOLS_NAMED
    return "tool:" + ",".join(names[:_MOST_TOOLS_NAMED]) + (f",+{more}" if more > 0 else "")


def _word(value: object) -> str:
    return value[:_LONGEST_WORD] if isinstance(value, str) else ""
