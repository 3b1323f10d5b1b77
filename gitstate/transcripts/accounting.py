"""Finds calls and results that a format's reader passed over.

Many programs write something close to a known format. Judged by its rules, their real output would
look like damage, so a history is judged only if each call and result in it is accounted for.
"""

import re
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.formats.plain import Translator
from gitstate.transcripts.model import UNRECOGNISED, Fault, Kind, Message, Replay, Role
from gitstate.transcripts.values import Fields, as_text, fields, items, quoted, text

_TOOL_KINDS = frozenset(Kind.CALLS + Kind.RESULTS)
_TEXT_KEYS = ("text", "content")
_MAX_DEPTH = 6
_CALL_MARKUP = r"(?i)[<\[]\W?(tool|function)[\W_]?(call|use|=)"


def find_unread(format: Format, replay: Replay, faults: Sequence[Fault]) -> Fault | None:
    """The first sign that the history is in another dialect than the format that it resembles."""
    marked = (fault for fault in faults if fault.code == UNRECOGNISED)
    if isinstance(format, Translator):  # It is recognised only if it knows every block.
        return next(marked, None)
    tools, halves = _unknown_tools(format, replay.messages), _unread_halves(replay, faults)
    written = _calls_in_text(format, replay, faults)
    return next(chain(marked, tools, halves, written, _hollow_fields(format, replay, faults)), None)


@lru_cache(256)
def _is_tool_word(word: str) -> bool:
    kinds = r"(tool|function)[-_. ]?(use|call|result|response|return|output|invocation|request)"
    return bool(re.search(rf"(?i)^(?!parent).*({kinds}|call_?id)|^tool(-|$)", word[:80]))


def _unknown_tools(format: Format, messages: list[Message]) -> Iterator[Fault]:
    """Finds a message or a block that says, by a key or its type, that it is a call or a result."""
    known, content_key = format.unpaired_words, format.content_key
    harmless: set[Any] = {None}  # so that most cost only a few look-ups

    def tool_word(holder: Any) -> str | None:
        found = holder if type(holder) is dict else fields(holder)
        kind, role = found.get("type"), found.get("role")
        try:
            if kind in harmless and role in harmless and harmless.issuperset(found):
                return None
        except TypeError:
            pass  # A list or an object, which can't be looked up.
        for word in (text(kind), text(role), *found):
            if not isinstance(word, str) or word in known or not _is_tool_word(word):
                harmless.add(word)
            elif word in (kind, role) or (word != "tool" and _is_filled(found[word])):
                return word
        return None

    for message in messages:
        parts, value = message.parts, message.value
        if len(parts) == 1 and parts[0].kind in _TOOL_KINDS:
            continue
        read = [id(part.block) for part in parts if part.kind in _TOOL_KINDS] if parts[1:] else ()
        word = None if read else tool_word(value)
        content = (value if type(value) is dict else fields(value)).get(content_key)
        if content and type(content) is not str:
            for block in items(content) or (content,):
                if not word and id(block) not in read:
                    word = tool_word(block)
        if word:
            yield Fault(UNRECOGNISED, message.index, f"{quoted(word)} is not a form that it has")


def _is_filled(value: Any) -> bool:
    return isinstance(value, str | list | dict) and bool(value)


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


def _calls_in_text(format: Format, replay: Replay, faults: Sequence[Fault]) -> Iterator[Fault]:
    """Finds results that answer calls which the model wrote as markup, as many local ones do."""
    orphans = {fault.index for fault in faults if fault.code == "orphan-result"}
    if not orphans or any(part.kind is Kind.CALL for m in replay.messages for part in m.parts):
        return
    for reply, message in pairwise(replay.messages):
        if message.index in orphans and reply.role == Role.ASSISTANT:
            content = format.body(reply.value).get(format.content_key)
            if re.search(_CALL_MARKUP, as_text(content)):
                yield Fault(UNRECOGNISED, reply.index, "a call is written in the reply's text")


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
                if len(block) <= 2:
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
