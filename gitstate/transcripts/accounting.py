"""Finds calls and results that a format's reader passed over.

Many programs write something close to a known format. Judged by its rules, their real output would
look like damage, so a history is judged only if each call and result in it is accounted for.
"""

import re
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.formats.plain import Translator
from gitstate.transcripts.model import UNRECOGNISED, Fault, Kind, Message, Replay, Role
from gitstate.transcripts.values import Fields, fields, items, quoted

_TOOL_KINDS = frozenset(Kind.CALLS + Kind.RESULTS)
_TEXT_KEYS = ("text", "content")
_PLAIN_KEYS = frozenset(
    ("role", "content", "parts", "type", "text", "id", "model", "usage", "timestamp", "name")
)
_MAX_DEPTH = 6


def find_unread(format: Format, replay: Replay, faults: Sequence[Fault]) -> Fault | None:
    """The first sign that the history is in another dialect than the format that it resembles."""
    marked = (fault for fault in faults if fault.code == UNRECOGNISED)
    if isinstance(format, Translator):  # It is recognised only if it knows every block.
        return next(marked, None)
    tools, halves = _unknown_tools(format, replay.messages), _unread_halves(replay, faults)
    return next(chain(marked, tools, halves, _hollow_fields(format, replay, faults)), None)


@lru_cache(1024)
def _is_tool_word(word: str) -> bool:
    kinds = r"(tool|function)[-_. ]?(use|call|result|response|return|output|invocation|request)"
    return bool(re.search(rf"(?i){kinds}|call_?id|^tool(-|$)", word))


def _tool_word(holder: Any, known: Container[str]) -> str | None:
    """The key or the type by which a message or a block says that it is a call or a result."""
    found = fields(holder)
    for word in (found.get("type"), found.get("role")):
        if isinstance(word, str) and _is_tool_word(word) and word not in known:
            return word
    if _PLAIN_KEYS.issuperset(found):
        return None
    for key, value in found.items():
        is_tool = isinstance(key, str) and key != "tool" and _is_tool_word(key)
        if is_tool and key not in known and value and isinstance(value, str | list | dict):
            return key
    return None


def _unknown_tools(format: Format, messages: list[Message]) -> Iterator[Fault]:
    known, content_key = format.unpaired_words, format.content_key
    for message in messages:
        parts, value = message.parts, message.value
        if len(parts) == 1 and parts[0].kind in _TOOL_KINDS:
            continue
        read = [id(part.block) for part in parts if part.kind in _TOOL_KINDS]
        word = None if read else _tool_word(value, known)
        content = fields(value).get(content_key)
        for block in (content,) if isinstance(content, dict) else items(content):
            if not word and id(block) not in read:
                word = _tool_word(block, known)
        if word:
            yield Fault(UNRECOGNISED, message.index, f"{quoted(word)} is not a form that it has")


def _unread_halves(replay: Replay, faults: Sequence[Fault]) -> Iterator[Fault]:
    """Finds the other half of an unpaired call or result, in a field of any name."""
    codes = ("orphan-result", "missing-result")
    unpaired = {id for fault in faults if fault.code in codes for id in fault.ids if id}
    for message in replay.messages if unpaired else ():
        tools = [part for part in message.parts if part.kind in _TOOL_KINDS]
        own = {part.id or part.name for part in tools}
        for word in _words(message.value, {id(part.block) for part in tools}):
            if word in unpaired and word not in own:
                problem = f"{quoted(word)} is named in a field that it does not have"
                yield Fault(UNRECOGNISED, message.index, problem)


def _hollow_fields(format: Format, replay: Replay, faults: Sequence[Fault]) -> Iterator[Fault]:
    """Finds a field that holds nothing anywhere, and whose content must be kept elsewhere."""
    errors = [fault for fault in faults if fault.severity == "error"]
    empty = {fault.index for fault in errors if fault.code == "empty-content"}
    orphans = {fault.index for fault in errors if fault.code == "orphan-result"}
    content_key, call_lists = format.content_key, format.vocabulary.call_lists
    hollow: dict[tuple[bool, str], int] = {}
    filled: set[tuple[bool, str]] = set()
    reply: Fields = {}
    for message in replay.messages if empty or orphans else ():
        body = format.body(message.value)
        blocks = [fields(block) for block in items(body.get(content_key))]
        filled.update((False, key) for key, value in body.items() if not _is_hollow(value))
        filled.update((True, k) for b in blocks for k, value in b.items() if not _is_hollow(value))
        reply = body if message.role == Role.ASSISTANT else reply
        suspects = [(reply, (content_key, *call_lists))] if message.index in orphans else []
        suspects += [(body, (content_key,))] if message.index in empty else []
        for holder, keys in suspects:
            found = [(False, key) for key in keys if _is_hollow(holder.get(key, ""))]
            for block in map(fields, items(holder.get(content_key))):
                if len(block.keys() - {"type"}) == 1:
                    found += [(True, key) for key, value in block.items() if _is_hollow(value)]
            hollow.update((place, message.index) for place in found if place not in hollow)
    for place, index in hollow.items():
        if place not in filled:
            yield Fault(
                UNRECOGNISED, index, f"{quoted(str(place[1]))} holds nothing, as everywhere"
            )


def _is_hollow(value: Any) -> bool:
    return value is None or isinstance(value, int | float)


def _words(value: Any, skipped: Container[int], depth: int = 0, key: Any = "") -> Iterator[str]:
    """The strings in a value that could be ids, including those in JSON that is stored as text."""
    if isinstance(value, str):
        if value.startswith(("[", "{", '"')):
            yield from value.split('"')
        elif key not in _TEXT_KEYS:
            yield value
    elif id(value) not in skipped and depth < _MAX_DEPTH:
        for item in items(value):
            yield from _words(item, skipped, depth + 1)
        for name, item in fields(value).items():
            yield from _words(item, skipped, depth + 1, name)
