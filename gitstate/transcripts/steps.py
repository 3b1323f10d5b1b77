"""What a session store needs of a conversation: a name for each save, and a valid tail."""

from collections.abc import Sequence
from typing import Any, TypeVar

from gitstate.transcripts import formats
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.messages import MessageInfo
from gitstate.transcripts.model import Role
from gitstate.transcripts.values import fields, text

T = TypeVar("T")

_MAX_TOOLS_NAMED, _MAX_WORD_LENGTH = 3, 64


def step_name(messages: Sequence[Any], format: str | None = None) -> str:
    """A name for the checkpoint that adds these messages.

    It is `tool:fetch,search` if they call tools, and `compact` if a host compacted its session.
    Otherwise it describes the last message: `tool-result`, or its role or type.
    """
    if not messages:
        return "message"
    chosen = _choose_format(messages, format)
    if any(chosen.is_compaction(fields(message)) for message in messages):
        return "compact"
    names = (
        call.name or (call.type.removesuffix("_call") if call.type.endswith("_call") else "")
        for message in messages
        for call in MessageInfo(message).calls
        if call.type not in formats.VOCABULARY.server_call_types
    )
    if tools := list(dict.fromkeys(name[:_MAX_WORD_LENGTH] for name in names if name)):
        more = len(tools) - _MAX_TOOLS_NAMED
        return "tool:" + ",".join(tools[:_MAX_TOOLS_NAMED]) + (f",+{more}" if more > 0 else "")
    if chosen.is_session_file:  # A host writes records of its own after the messages.
        spoken = [
            m for m in messages if MessageInfo(m).role in (Role.USER, Role.ASSISTANT, Role.TOOL)
        ]
        messages = spoken or messages
    last, role = MessageInfo(messages[-1]), chosen.role_and_call_ids(messages[-1])[0]
    if role == Role.TOOL or (last.results and last.role != Role.ASSISTANT):
        return "tool-result"
    kind = last.role or text(fields(messages[-1]).get("type"))
    return kind[:_MAX_WORD_LENGTH] or (Role.USER if role == Role.USER else "message")


def last_messages(messages: Sequence[T], count: int, format: str | None = None) -> list[T]:
    """The last `count` messages, and as many earlier ones as they need to be valid.

    A result keeps its call, and one response keeps its reasoning, text and parallel calls.
    """
    chosen = _choose_format(messages, format)
    needed = list(range(len(messages)))  # for each message, the earliest that it depends on
    callers: dict[str, int] = {}
    previous_role = ""
    for index, message in enumerate(messages):
        role, ids = chosen.role_and_call_ids(message)
        if role == Role.TOOL:
            needed[index] = min((callers.get(id, index) for id in ids), default=index)
        elif role == Role.ASSISTANT:
            callers.update(dict.fromkeys(filter(None, ids), index))
            if previous_role == Role.ASSISTANT and chosen.is_one_response(
                messages[index - 1], message
            ):
                needed[index] = index - 1
        previous_role = role
    start, index = max(len(messages) - count, 0), len(messages) - 1
    while index >= start:
        start, index = min(start, needed[index]), index - 1
    return list(messages[start:])


def _choose_format(messages: Sequence[Any], name: str | None) -> Format:
    if name is not None:
        return formats.named(name)
    return formats.recognise(messages) or formats.named("openai-chat")
